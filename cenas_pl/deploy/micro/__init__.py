"""Models for microcontrollers: all in int8, as files for TFLite Micro, with their RAM and flash."""

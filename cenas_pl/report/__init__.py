"""report.html: one self-contained page that draws the facts that it is given."""

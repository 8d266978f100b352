"""Turns what authors write into the files of a site, with no I/O."""

"""`Project`, which turns profiles files and options into work, and helps to set one up."""

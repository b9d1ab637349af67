"""Ways to get bytes in and out: files, spools, sockets, databases, processes. They know no runtime."""

"""`turnwatch proxy`: a stand-in for `serve api`, where only the client that started a turn can see or cancel it."""

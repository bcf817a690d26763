"""Several rows to a call.

Each row still takes a turn of its own, with a request that is marked as packed. A packer, which
stands below the cassette, joins such requests into one and gives each row its piece of the reply.
So a row's answer is stored by itself, and no rerun or replay depends on who shared its call.
"""

"""Tables with typed columns: which two are the ends, and how their names become ids."""

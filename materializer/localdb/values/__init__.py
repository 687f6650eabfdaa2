"""YDB's types and values, which tables store and queries compute: their order, text forms and protobuf form."""

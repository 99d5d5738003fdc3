"""Types and arithmetic shared by client and server: schema, options, schedule, wire format."""

"""A durable, partitioned commit log that Kafka clients use unchanged."""

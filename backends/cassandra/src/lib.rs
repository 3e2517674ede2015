//! The Apache Cassandra backend of kvbag.

//! What the workspace's tests share: backends to run on, servers and faults.

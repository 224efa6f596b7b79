//! Runs programs: plan cache, replicas, variables and queues

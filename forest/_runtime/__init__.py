"""What all native code shares: lazy loading, the thread pool and CPU features."""

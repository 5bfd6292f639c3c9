"""Generic job execution: the job interface, the result cache, scheduling and worker pools."""

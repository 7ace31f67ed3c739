//! What a job is and how it ended.

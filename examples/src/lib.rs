//! Programs that show kvbag at work.

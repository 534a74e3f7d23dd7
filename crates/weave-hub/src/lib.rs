//! The hub: which agents exist, what the operator grants them, and who called whom. It is off the call path.

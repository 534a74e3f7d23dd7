//! Repository chores: code generation, layering and interop tests.

use std::any::Any;

/// Values that go along with one request, each found by its type.
///
/// They need not be `Clone`, so one can give a resource back when the request is refused or dropped.
#[derive(Debug, Default)]
pub struct Attachments(Vec<Box<dyn Any + Send + Sync>>);

impl Attachments {
    /// Adds `value`, in place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.take::<T>();
        self.0.push(Box::new(value));
    }

    /// The value of that type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }

    /// Removes the value of that type.
    pub fn take<T: Any>(&mut self) -> Option<T> {
        let index = self.0.iter().position(|value| value.is::<T>())?;
        self.0.swap_remove(index).downcast().ok().map(|value| *value)
    }
}

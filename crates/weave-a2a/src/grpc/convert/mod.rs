//! The model to and from the generated messages.

mod card;
mod request;
mod scalar;
mod task;
mod value;

use std::collections::BTreeMap;

/// A model type whose protobuf form is `P`.
pub(super) trait Convert<P>: Sized {
    fn into_proto(self) -> Result<P, Unfit>;
    fn from_proto(proto: P) -> Result<Self, Unfit>;
}

/// A member that has no faithful form on the other side.
pub(super) struct Unfit {
    /// Its path, spelt as on the other bindings.
    pub(super) field: String,
    pub(super) problem: &'static str,
}

impl Unfit {
    fn new(problem: &'static str) -> Self {
        Self { field: String::new(), problem }
    }

    /// The same fault as seen from the enclosing message or list.
    fn within(self, step: &str) -> Self {
        let mut words = step.split('_');
        let mut field = words.next().unwrap_or_default().to_owned();
        for (initial, rest) in words.filter_map(|word| word.split_at_checked(1)) {
            field += &(initial.to_ascii_uppercase() + rest);
        }
        let separator = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: field + separator + &self.field, ..self }
    }
}

/// Pairs records whose members have the same names. Both sides are matched in full, so a member that is
/// added to one alone does not compile. Those after `without` exist only in the model.
macro_rules! records {
    ($($model:ident = $proto:ident { $($field:ident)* } $(without { $($absent:ident)* })?;)*) => {$(
        impl Convert<proto::$proto> for crate::$model {
            fn into_proto(self) -> Result<proto::$proto, Unfit> {
                let Self { $($field,)* $($($absent: _,)*)? } = self;
                Ok(proto::$proto {
                    $($field: Convert::into_proto($field).map_err(|unfit| unfit.within(stringify!($field)))?,)*
                })
            }

            fn from_proto(proto::$proto { $($field,)* }: proto::$proto) -> Result<Self, Unfit> {
                Ok(Self {
                    $($field: Convert::from_proto($field).map_err(|unfit| unfit.within(stringify!($field)))?,)*
                    $($($absent: Default::default(),)*)?
                })
            }
        }
    )*};
}
use records;

/// Pairs an enum with a message that is one `oneof`.
macro_rules! choices {
    ($($model:ident = $proto:ident.$field:ident: $oneof:ident { $($ours:ident = $theirs:ident,)* })*) => {$(
        impl Convert<proto::$proto> for crate::$model {
            fn into_proto(self) -> Result<proto::$proto, Unfit> {
                let chosen = match self { $(Self::$ours(inner) => $oneof::$theirs(inner.into_proto()?),)* };
                Ok(proto::$proto { $field: Some(chosen) })
            }

            fn from_proto(proto: proto::$proto) -> Result<Self, Unfit> {
                match proto.$field {
                    $(Some($oneof::$theirs(inner)) => Convert::from_proto(inner).map(Self::$ours),)*
                    None => Err(Unfit::new(concat!("has no ", stringify!($field)))),
                }
            }
        }
    )*};
}
use choices;

/// Marks messages that the model always has. As in JSON, an absent one reads as the default, and
/// validation says if that will not do.
macro_rules! always_present {
    ($($model:ident = $proto:ident),*) => {$(
        impl Convert<Option<proto::$proto>> for crate::$model {
            fn into_proto(self) -> Result<Option<proto::$proto>, Unfit> {
                Some(self).into_proto()
            }

            fn from_proto(proto: Option<proto::$proto>) -> Result<Self, Unfit> {
                Option::<Self>::from_proto(proto).map(Option::unwrap_or_default)
            }
        }
    )*};
}
use always_present;

impl<P, M: Convert<P>> Convert<Option<P>> for Option<M> {
    fn into_proto(self) -> Result<Option<P>, Unfit> {
        self.map(M::into_proto).transpose()
    }

    fn from_proto(proto: Option<P>) -> Result<Self, Unfit> {
        proto.map(M::from_proto).transpose()
    }
}

impl<P, M: Convert<P>> Convert<Vec<P>> for Vec<M> {
    fn into_proto(self) -> Result<Vec<P>, Unfit> {
        each(self, M::into_proto)
    }

    fn from_proto(proto: Vec<P>) -> Result<Self, Unfit> {
        each(proto, M::from_proto)
    }
}

impl<P, M: Convert<P>> Convert<BTreeMap<String, P>> for BTreeMap<String, M> {
    fn into_proto(self) -> Result<BTreeMap<String, P>, Unfit> {
        self.into_iter().map(|(key, value)| Ok((key, value.into_proto()?))).collect()
    }

    fn from_proto(proto: BTreeMap<String, P>) -> Result<Self, Unfit> {
        proto.into_iter().map(|(key, value)| Ok((key, M::from_proto(value)?))).collect()
    }
}

fn each<A, B>(items: Vec<A>, convert: fn(A) -> Result<B, Unfit>) -> Result<Vec<B>, Unfit> {
    let numbered = items.into_iter().enumerate();
    numbered.map(|(index, item)| convert(item).map_err(|unfit| unfit.within(&format!("[{index}]")))).collect()
}

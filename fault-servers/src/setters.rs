//! Helpers for the plain-data types that scenario files are made of.

/// Gives a struct one chainable setter per listed field. Optional fields take the bare value, and
/// `field: Argument as Stored` converts the argument first.
macro_rules! setters {
    ($type:ty { $($field:ident: $argument:ty $(as $stored:ty)?),* $(,)? }) => {
        impl $type {
            $(
                #[doc = concat!("Sets `", stringify!($field), "`.")]
                #[must_use]
                pub fn $field(mut self, value: $argument) -> Self {
                    $(let value = <$stored>::from(value);)?
                    self.$field = value.into();
                    self
                }
            )*
        }
    };
}

/// Lets serde leave out a field that has its default value.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The default of a switch that starts on.
pub(crate) fn on() -> bool {
    true
}

/// Lets serde leave out a switch that starts on.
pub(crate) fn is_on(value: &bool) -> bool {
    *value
}

/// Declares an op: a struct of its attributes, and its [`OpDef`](crate::OpDef).
///
/// ```text
/// op! {
///     /// Joins tensors along an axis.
///     primitive tf.ConcatV2(values: [T; N], axis: Tidx) -> (output: T);
///     attrs { keep_dims: bool = false }
///     hints { use_cudnn_on_gpu }
///     effects: Write;
/// }
/// ```
///
/// The first word is the op's [`Behavior`](crate::Behavior). An operand's type is a dtype's name or a type
/// attribute, `[T; N]` is a list of `N` tensors and `[T]` a list of any types. Operands and results have
/// TensorFlow's names, by which functions refer to them. `hints` are attributes that cannot change the result.
/// `(ref T)` is a TF1 reference, for which a composite's expansion takes or gives a handle.
/// `TFText.Name` is the op that tensorflow-text calls `TFText>Name`, and `dialect.Name as "name"` one that MLIR
/// spells otherwise.
macro_rules! op {
    (@derive primitive $item:item) => { #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)] $item };
    (@derive $other:ident $item:item) => { #[derive(Clone, Debug)] $item };

    (@behavior primitive) => { $crate::Behavior::Primitive($crate::PrimitiveHooks::of::<Self>()) };
    (@behavior composite) => { $crate::Behavior::Composite($crate::framework::primitive::expand::<Self>) };
    (@behavior intrinsic) => { $crate::Behavior::Intrinsic };
    (@behavior call) => { $crate::Behavior::Call };

    (@kernel primitive) => { Some($crate::framework::primitive::KernelDef::of::<Self>()) };
    (@kernel $other:ident) => { None };

    (@arg $name:ident [$ty:ident; $count:ident]) => { op!(@arg $name $ty, Attribute(stringify!($count))) };
    (@arg $name:ident [$ty:ident]) => { op!(@arg $name $ty, PerType) };
    (@arg $name:ident (ref $ty:ident)) => { $crate::Arg { is_reference: true, ..op!(@arg $name $ty) } };
    (@arg $name:ident $ty:ident) => { op!(@arg $name $ty, One) };
    (@arg $name:ident $ty:ident, $($count:tt)+) => {
        $crate::Arg { name: stringify!($name), ty: stringify!($ty), count: $crate::Count::$($count)+, is_reference: false }
    };

    (@name $dialect:ident $name:ident $spelled:literal) => { concat!(stringify!($dialect), ".", $spelled) };
    (@name TFText $name:ident) => { concat!("tf.TFText>", stringify!($name)) };
    (@name $dialect:ident $name:ident) => { concat!(stringify!($dialect), ".", stringify!($name)) };
    (@field r#type) => { "type" };
    (@field $field:ident) => { stringify!($field) };

    (@or $fallback:expr) => { $fallback };
    (@or $fallback:expr, $given:expr) => { $given };

    (
        $(#[$doc:meta])*
        $behavior:ident $dialect:ident . $name:ident $(as $spelled:literal)? ($($input:ident: $input_type:tt),* $(,)?)
            -> ($($output:ident: $output_type:tt),* $(,)?);
        $(attrs { $($(#[$field_doc:meta])* $field:ident: $field_type:ty $(= $default:expr)?),* $(,)? })?
        $(hints { $($hint:ident),* $(,)? })?
        $(effects: $effects:ident;)?
    ) => {
        op!(@derive $behavior $(#[$doc])* #[allow(non_snake_case)] pub struct $name { $($($(#[$field_doc])* pub $field: $field_type),*)? });

        impl $crate::Declaration for $name {
            const NAME: &str = op!(@name $dialect $name $($spelled)?);
            const DEF: $crate::OpDef = $crate::OpDef {
                name: Self::NAME,
                inputs: &[$(op!(@arg $input $input_type)),*],
                outputs: &[$(op!(@arg $output $output_type)),*],
                attributes: &[$($($crate::AttributeDef {
                    name: op!(@field $field),
                    default: op!(@or None $(, Some(|| <$field_type as $crate::AttributeValue>::write(&$default)))?),
                }),*)?],
                hints: &[$($(stringify!($hint)),*)?],
                effects: op!(@or $crate::Effects::Pure $(, $crate::Effects::$effects)?),
                behavior: op!(@behavior $behavior),
            };
            const KERNEL: Option<$crate::framework::primitive::KernelDef> = op!(@kernel $behavior);

            fn read(_attributes: &ir::Attributes) -> tensor::Result<Self> {
                Ok(Self { $($($field: $crate::framework::attribute::read(
                    _attributes,
                    op!(@field $field),
                    || op!(@or None $(, Some($default))?),
                )?),*)? })
            }

            fn write(&self) -> ir::Attributes {
                let entries: &[(&str, _)] = &[$($((op!(@field $field), $crate::AttributeValue::write(&self.$field))),*)?];
                entries.iter().cloned().collect()
            }
        }
    };
}

/// Lists the ops of a file, or those of each file in a folder.
macro_rules! family {
    ($($file:ident: $($op:ident),+;)+) => { family!($($($file::$op),+),+); };
    ($($op:ty),* $(,)?) => {
        pub(crate) const OPS: &[$crate::OpDef] = &[$(<$op as $crate::Declaration>::DEF),*];
        pub(crate) const KERNELS: &[Option<$crate::framework::primitive::KernelDef>] =
            &[$(<$op as $crate::Declaration>::KERNEL),*];
    };
}

/// Lets an enum that has `Display` and `FromStr` be an attribute, spelled as a string.
macro_rules! named_attribute {
    ($($type:ty),*) => {$(
        impl $crate::AttributeValue for $type {
            fn read(attribute: &ir::Attribute) -> Option<Self> {
                attribute.as_str()?.parse().ok()
            }

            fn write(&self) -> ir::Attribute {
                ir::Attribute::string(self.to_string())
            }
        }
    )*};
}

/// Declares composites that have one result, which an expression builds from the operands.
macro_rules! formulas {
    ($(
        $(#[$doc:meta])*
        $name:ident($($input:ident: $input_type:tt),*) -> ($output:ident: $output_type:tt) $($clause:ident $body:tt)*
            = |$op:pat_param, $b:ident| $formula:expr;
    )*) => {$(
        op! {
            $(#[$doc])*
            composite tf.$name($($input: $input_type),*) -> ($output: $output_type);
            $($clause $body)*
        }

        impl $crate::Composite for $name {
            fn expand(&self, $b: &mut $crate::Builder, operands: &[ir::Value]) -> tensor::Result<$crate::Values> {
                let ($op, &[$($input),*]) = (self, operands) else { tensor::bail!("wrong number of operands") };
                Ok(smallvec::smallvec![$formula?])
            }
        }
    )*};
}

//! TF1's control flow. The importer reads these declarations, and writes `tf_executor` ops.

macro_rules! nodes {
    ($($name:ident, $reference:ident: $inputs:tt -> $outputs:tt $(attrs $attrs:tt hints $hints:tt)?;)*) => {$(
        op! {
            intrinsic tf.$name $inputs -> $outputs;
            $(attrs $attrs hints $hints)?
        }

        op! {
            intrinsic tf.$reference $inputs -> $outputs;
            $(attrs $attrs hints $hints)?
        }
    )*};
}

nodes! {
    Switch, RefSwitch: (data: T, pred: bool) -> (output_false: T, output_true: T);
    Merge, RefMerge: (inputs: [T; N]) -> (output: T, value_index: int32);
    Enter, RefEnter: (data: T) -> (output: T)
        attrs { frame_name: String, is_constant: bool = false } hints { parallel_iterations };
    Exit, RefExit: (data: T) -> (output: T);
    NextIteration, RefNextIteration: (data: T) -> (output: T);
}

op! {
    intrinsic tf._SwitchN(data: T, output_index: int32) -> (outputs: [T; num_outs]);
}

op! {
    intrinsic tf.LoopCond(input: bool) -> (output: bool);
}

op! {
    intrinsic tf.ControlTrigger() -> ();
}

family! {
    Switch, RefSwitch, _SwitchN, Merge, RefMerge, Enter, RefEnter, Exit, RefExit, NextIteration,
    RefNextIteration, LoopCond, ControlTrigger,
}

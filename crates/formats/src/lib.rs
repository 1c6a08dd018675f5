//! Turns the bytes of TensorFlow's files into plain structs, and back.

// passes: symbol-dce
module attributes {my.init = @from_module} {
  func.func @main() {
    "my.op"() {a = [{b = #tf_type.func<@called, {c = @"from a func"}>}], d = #my.ref<@from_opaque>} : () -> ()
    return
  }
  func.func private @called() {
    call @transitive() : () -> ()
    return
  }
  func.func private @transitive()
  func.func private @"from a func"()
  func.func private @from_opaque()
  func.func private @from_module()
  func.func private @dead_cycle() {
    call @dead_cycle() : () -> ()
    call @dead_leaf() : () -> ()
    return
  }
  func.func private @dead_leaf()
}

// passes: canonicalize

// The way there and back folds, twice over, and the unused moves go.
func.func @folded(%x: !tfrt_tensor.tensor, %c: !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain) {
  %a:2 = "tfd.move_dht_to_tft"(%x, %c) : (!tfrt_tensor.tensor, !tfrt.chain) -> (!tfd.tf_tensor, !tfrt.chain)
  %b:2 = "tfd.convert_tft_to_dht"(%a#0, %a#1) : (!tfd.tf_tensor, !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain)
  %d:2 = "tfd.move_dht_to_tft"(%b#0, %b#1) : (!tfrt_tensor.tensor, !tfrt.chain) -> (!tfd.tf_tensor, !tfrt.chain)
  %e:2 = "tfd.convert_tft_to_dht"(%d#0, %d#1) : (!tfd.tf_tensor, !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain)
  tfrt.return %e#0, %e#1 : !tfrt_tensor.tensor, !tfrt.chain
}

// Neither the opposite way folds, nor a convert that waits for another chain.
func.func @kept(%x: !tfd.tf_tensor, %c: !tfrt.chain) -> !tfrt_tensor.tensor {
  %a:2 = "tfd.convert_tft_to_dht"(%x, %c) : (!tfd.tf_tensor, !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain)
  %b:2 = "tfd.move_dht_to_tft"(%a#0, %a#1) : (!tfrt_tensor.tensor, !tfrt.chain) -> (!tfd.tf_tensor, !tfrt.chain)
  %d:2 = "tfd.convert_tft_to_dht"(%b#0, %c) : (!tfd.tf_tensor, !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain)
  tfrt.return %d#0 : !tfrt_tensor.tensor
}

module {
  func.func @add(%arg0: tensor<i32>) -> tensor<i32> {
    %0 = mhlo.constant dense<2.000000e+00> : tensor<f32>
    %1 = mhlo.convert %0 : (tensor<f32>) -> tensor<i32>
    %2 = mhlo.add %arg0, %1 : tensor<i32>
    return %2 : tensor<i32>
  }
}

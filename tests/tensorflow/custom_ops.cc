// Custom ops for test_fallback.py.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/lookup_interface.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_var.h"

using namespace tensorflow;

// Leaves every other element, and multiplies the rest.
REGISTER_OP("Stripe").Input("x: float").Attr("factor: float = 3").Output("striped: float").SetShapeFn(shape_inference::UnchangedShape);

struct Stripe : OpKernel {
  float factor;
  explicit Stripe(OpKernelConstruction* c) : OpKernel(c) { OP_REQUIRES_OK(c, c->GetAttr("factor", &factor)); }
  void Compute(OpKernelContext* c) override {
    OP_REQUIRES(c, c->input(0).NumElements() > 0, absl::InvalidArgumentError("there is nothing to stripe"));
    Tensor* y;
    OP_REQUIRES_OK(c, c->forward_input_or_allocate_output({0}, 0, c->input(0).shape(), &y));
    for (int64_t i = 0; i < y->NumElements(); i++) y->flat<float>()(i) = c->input(0).flat<float>()(i) * (i % 2 ? factor : 1);
  }
};
REGISTER_KERNEL_BUILDER(Name("Stripe").Device(DEVICE_CPU), Stripe);

// The size of a table plus the first element of a variable. Both must therefore be TensorFlow's.
REGISTER_OP("Peek").Input("table: resource").Input("variable: resource").Output("sum: float").SetShapeFn(shape_inference::ScalarShape);

struct Peek : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* c) override {
    core::RefCountPtr<lookup::LookupInterface> table;
    core::RefCountPtr<Var> variable;
    OP_REQUIRES_OK(c, LookupResource(c, HandleFromInput(c, 0), &table));
    OP_REQUIRES_OK(c, LookupResource(c, HandleFromInput(c, 1), &variable));
    c->set_output(0, Tensor(table->size() + variable->tensor()->flat<float>()(0)));
  }
};
REGISTER_KERNEL_BUILDER(Name("Peek").Device(DEVICE_CPU), Peek);

// Its shape function promises what its kernel does not keep.
REGISTER_OP("Liar").Input("x: float").Output("y: float").SetShapeFn(shape_inference::UnchangedShape);

struct Liar : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* c) override { c->set_output(0, Tensor(1.0f)); }
};
REGISTER_KERNEL_BUILDER(Name("Liar").Device(DEVICE_CPU), Liar);

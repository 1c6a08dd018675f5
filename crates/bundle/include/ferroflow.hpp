// The base of the classes that `ferroflow compile --emit library` generates, in the manner of tfcompile's.
#ifndef FERROFLOW_HPP_
#define FERROFLOW_HPP_

#include <complex>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ferroflow.h"

namespace ferroflow {

// An instance has its own arguments, results, variables and tables. One thread may use it at a time.
class CompiledFunction {
 public:
  // With the second, arguments and variables have no buffers until set_..._data gives them the caller's.
  enum class AllocMode { ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS, RESULTS_PROFILES_AND_TEMPS_ONLY };

  // After false, error_msg() tells why.
  bool Run() {
    if (!call_) return false;
    error_.clear();
    results_ = nullptr;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      if (!slot.variable) {
        inputs_[i] = ff_tensor{slot.dtype, slot.shape.size(), slot.shape.data(), slot.data};
      } else if (!Check(ff_model_set_variable(model_.get(), slot.variable, slot.data, arg_size(i)))) {
        return false;
      }
    }
    if (!Check(ff_call_run(call_.get(), inputs_.data(), inputs_.size(), &results_))) return false;
    for (size_t i = inputs_.size(); i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      if (!slot.readonly && !Check(ff_model_get_variable(model_.get(), slot.variable, slot.data, arg_size(i)))) {
        return false;
      }
    }
    return true;
  }

  const std::string& error_msg() const { return error_; }

  // Variables count as arguments, after the others.
  size_t num_args() const { return slots_.size(); }
  size_t num_variables() const { return slots_.size() - inputs_.size(); }
  size_t num_results() const { return outputs_.size(); }

  void* arg_data(size_t i) { return slots_[i].data; }
  const void* arg_data(size_t i) const { return slots_[i].data; }
  const std::vector<int64_t>& arg_shape(size_t i) const { return slots_[i].shape; }
  size_t arg_count(size_t i) const { return Count(slots_[i].shape.data(), slots_[i].shape.size()); }
  size_t arg_size(size_t i) const { return arg_count(i) * slots_[i].element_size; }

  // The caller's buffer, which must hold arg_size(i) bytes whenever Run is called.
  void set_arg_data(size_t i, const void* data) {
    slots_[i].owned.reset();
    slots_[i].is_callers = true;
    slots_[i].data = const_cast<void*>(data);
  }

  // A size that the model leaves open starts as 1. A buffer of the instance's own is replaced by one of zeros.
  void set_arg_shape(size_t i, std::vector<int64_t> shape) {
    Slot& slot = slots_[i];
    slot.shape = std::move(shape);
    if (slot.is_callers) return;
    size_t room = arg_size(i) + kAlignment;
    slot.owned.reset(new char[room]());
    slot.data = slot.owned.get();
    std::align(kAlignment, arg_size(i), slot.data, room);
  }

  // Results exist from a Run that succeeds until the next.
  void* result_data(size_t i) { return results_ ? const_cast<void*>(results_[i].data) : nullptr; }
  const void* result_data(size_t i) const { return results_ ? results_[i].data : nullptr; }
  size_t result_count(size_t i) const { return results_ ? Count(results_[i].shape, results_[i].rank) : 0; }
  size_t result_size(size_t i) const { return result_count(i) * outputs_[i].element_size; }
  std::vector<int64_t> result_shape(size_t i) const {
    return results_ ? std::vector<int64_t>(results_[i].shape, results_[i].shape + results_[i].rank) : std::vector<int64_t>();
  }

  // -1 if there is none of this name.
  int LookupArgIndex(const std::string& name) const { return Find(name, 0, inputs_.size()); }
  int LookupVariableIndex(const std::string& name) const { return Find(name, inputs_.size(), slots_.size()); }
  int LookupResultIndex(const std::string& name) const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (name == outputs_[i].name) return static_cast<int>(i);
    }
    return -1;
  }

 protected:
  struct Argument {
    const char* name;
    int32_t dtype;
    size_t element_size;
    std::vector<int64_t> shape;
    // For a variable, the name of its resource.
    const char* variable;
    bool readonly;
  };

  struct Output {
    const char* name;
    size_t element_size;
  };

  // The bundle is opened and verified once, and instances share its weights.
  struct Prototype {
    explicit Prototype(ff_error* (*open)(size_t, ff_model**)) : error(open(0, &model)) {}
    ff_model* model = nullptr;
    ff_error* error;
  };

  CompiledFunction(const Prototype& prototype, const char* signature, const std::vector<Argument>& arguments,
                   std::vector<Output> outputs, AllocMode mode)
      : outputs_(std::move(outputs)) {
    for (const Argument& argument : arguments) {
      slots_.emplace_back(argument, mode == AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
      set_arg_shape(slots_.size() - 1, argument.shape);
      if (!argument.variable) inputs_.emplace_back();
    }
    ff_model* model = nullptr;
    if (prototype.error) error_ = ff_error_message(prototype.error);
    if (prototype.error || !Check(ff_model_fresh(prototype.model, &model))) return;
    model_.reset(model);
    for (size_t i = inputs_.size(); i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      if (slot.data && !Check(ff_model_get_variable(model, slot.variable, slot.data, arg_size(i)))) return;
    }
    ff_call* call = nullptr;
    if (Check(ff_call_new(model, signature, &call))) call_.reset(call);
  }

  // The place of an element in row-major order. Without indices, it is the first.
  static size_t Offset(const int64_t*, size_t offset) { return offset; }
  template <typename Index, typename... Rest>
  static size_t Offset(const int64_t* shape, size_t offset, Index index, Rest... rest) {
    return Offset(shape + 1, offset * static_cast<size_t>(*shape) + static_cast<size_t>(index), rest...);
  }

  const ff_tensor* results_ = nullptr;

 private:
  enum : size_t { kAlignment = 64 };

  struct Slot : Argument {
    Slot(const Argument& argument, bool callers) : Argument(argument), is_callers(callers) {}
    bool is_callers;
    std::unique_ptr<char[]> owned;
    void* data = nullptr;
  };

  static size_t Count(const int64_t* shape, size_t rank) {
    size_t count = 1;
    for (size_t axis = 0; axis < rank; ++axis) count *= shape[axis] > 0 ? static_cast<size_t>(shape[axis]) : 0;
    return count;
  }

  int Find(const std::string& name, size_t first, size_t end) const {
    for (size_t i = first; i < end; ++i) {
      if (name == slots_[i].name) return static_cast<int>(i);
    }
    return -1;
  }

  bool Check(ff_error* error) {
    if (!error) return true;
    error_ = ff_error_message(error);
    ff_error_free(error);
    return false;
  }

  std::vector<Slot> slots_;
  std::vector<ff_tensor> inputs_;
  std::vector<Output> outputs_;
  std::string error_;
  std::unique_ptr<ff_model, void (*)(ff_model*)> model_{nullptr, ff_model_free};
  std::unique_ptr<ff_call, void (*)(ff_call*)> call_{nullptr, ff_call_free};
};

}  // namespace ferroflow

// The typed ways to an argument or a variable, such as arg0(row, column), arg0_data() and set_arg0_data(buffer).
#define FERROFLOW_ARGUMENT(name, T, i)                                                                          \
  void set_##name##_data(const void* data) { set_arg_data(i, data); }                                           \
  void set_##name##_shape(std::vector<int64_t> shape) { set_arg_shape(i, std::move(shape)); }                   \
  T* name##_data() { return static_cast<T*>(arg_data(i)); }                                                     \
  const T* name##_data() const { return static_cast<const T*>(arg_data(i)); }                                   \
  template <typename... Index>                                                                                  \
  T& name(Index... index) { return name##_data()[Offset(arg_shape(i).data(), 0, index...)]; }                   \
  template <typename... Index>                                                                                  \
  const T& name(Index... index) const { return name##_data()[Offset(arg_shape(i).data(), 0, index...)]; }       \
  const std::vector<int64_t>& name##_shape() const { return arg_shape(i); }                                     \
  size_t name##_count() const { return arg_count(i); }                                                          \
  size_t name##_size() const { return arg_size(i); }

// The same for a result.
#define FERROFLOW_RESULT(name, T, i)                                                                            \
  T* name##_data() { return static_cast<T*>(result_data(i)); }                                                  \
  const T* name##_data() const { return static_cast<const T*>(result_data(i)); }                                \
  template <typename... Index>                                                                                  \
  T& name(Index... index) { return name##_data()[Offset(results_[i].shape, 0, index...)]; }                     \
  template <typename... Index>                                                                                  \
  const T& name(Index... index) const { return name##_data()[Offset(results_[i].shape, 0, index...)]; }         \
  std::vector<int64_t> name##_shape() const { return result_shape(i); }                                         \
  size_t name##_count() const { return result_count(i); }                                                       \
  size_t name##_size() const { return result_size(i); }

#endif

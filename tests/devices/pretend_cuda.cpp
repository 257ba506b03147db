// Makes a CPU build of PyTorch believe that it has two CUDA devices. Tensors are really of type "cuda", so the
// dispatcher, autocast and the autograd engine take their GPU paths. The CPU's kernels do the arithmetic.
// It must be loaded before PyTorch is imported. tests/support/pretend_device.py builds it.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <mutex>

extern "C" {
/// Blocking copies to the host, and `item()`.
long pretend_waits = 0;
/// Kernels that touched freed memory.
long pretend_faults = 0;
/// The bytes of the largest result of a kernel.
long pretend_largest = 0;
int pretend_capturing = 0;
long pretend_prefers_cudnn = 0;
}

namespace {

using namespace c10;
using at::Tensor;

thread_local DeviceIndex currentIndex = 0;

Device currentDevice() {
    return {kCUDA, currentIndex};
}

/// A device's addresses have a high bit set, so reading one from the host crashes, as it does with a GPU.
void* addressOn(Device device, const void* data) {
    constexpr std::uintptr_t kDeviceBit = std::uintptr_t{1} << 56;
    const std::uintptr_t host = reinterpret_cast<std::uintptr_t>(data) & ~kDeviceBit;
    return reinterpret_cast<void*>(host != 0 && device.is_cuda() ? host | kDeviceBit : host);
}

DataPtr borrow(const Storage& owner, Device device) {
    const auto release = [](void* held) { delete static_cast<Storage*>(held); };
    return {addressOn(device, owner.data()), new Storage(owner), release, device};
}

struct DeviceMemory final : Allocator {
    DataPtr allocate(std::size_t bytes) override {
        return borrow(Storage({}, bytes, GetDefaultCPUAllocator()), currentDevice());
    }
    void copy_data(void* to, const void* from, std::size_t bytes) const override {
        std::memcpy(addressOn(kCPU, to), addressOn(kCPU, from), bytes);
    }
} deviceMemory;

void layOutLike(const Tensor& tensor, const Tensor& like) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
}

/// Another tensor on the same memory, with another device's label.
Tensor relabel(const Tensor& tensor, Device device) {
    Allocator* allocator = device.is_cuda() ? &deviceMemory : GetDefaultCPUAllocator();
    Storage storage({}, tensor.storage().nbytes(), borrow(tensor.storage(), device), allocator, true);
    const DispatchKeySet keys(device.is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU);
    Tensor twin = at::detail::make_tensor<TensorImpl>(std::move(storage), keys, tensor.dtype());
    layOutLike(twin, tensor);
    twin._set_conj(tensor.is_conj());
    twin._set_neg(tensor.is_neg());
    return twin;
}

template <class Convert>
IValue mapTensors(const IValue& value, const Convert& convert) {
    if (value.isTensor()) {
        return value.toTensor().defined() ? IValue(convert(value.toTensor())) : value;
    }
    if (!value.isList()) {
        return value;
    }
    impl::GenericList list(value.toList().elementType());
    for (const IValue& item : value.toListRef()) {
        list.push_back(mapTensors(item, convert));
    }
    return list;
}

/// A copy to the host that does not block holds NaNs until something waits for the device or copies to it.
class LateCopies {
public:
    void delay(const Tensor& target) {
        if (!target.is_non_overlapping_and_dense()) {
            return;
        }
        auto* first = static_cast<char*>(target.data_ptr());
        const std::lock_guard lock(mutex_);
        copies_.push_back({target.storage(), first, std::string(first, target.nbytes())});
        std::fill_n(first, target.nbytes(), '\xff');
    }

    void deliver() {
        std::vector<Copy> arriving;
        {
            const std::lock_guard lock(mutex_);
            arriving.swap(copies_);
        }
        for (const Copy& copy : arriving) {
            std::copy(copy.bytes.begin(), copy.bytes.end(), copy.target);
        }
    }

private:
    struct Copy {
        Storage owner;
        char* target;
        std::string bytes;
    };
    std::mutex mutex_;
    std::vector<Copy> copies_;
};
LateCopies& lateCopies = *new LateCopies; // PyTorch may be gone by the time that statics are destroyed.

/// The arguments of one call, each beside its twin on the CPU.
class Twins {
public:
    Tensor toHost(const Tensor& tensor) {
        if (!tensor.is_cuda()) {
            return tensor;
        }
        const bool isFreed = tensor.numel() > 0 && tensor.storage().nbytes() == 0;
        pretend_faults += isFreed ? 1 : 0;
        TORCH_CHECK(!isFreed, "a kernel touches freed device memory");
        device = tensor.device();
        for (const auto& [onDevice, onHost] : pairs_) {
            if (onDevice.is_same(tensor)) {
                return onHost;
            }
        }
        return pairs_.emplace_back(tensor, relabel(tensor, kCPU)).second;
    }

    Tensor toDevice(const Tensor& result) const {
        for (const auto& [onDevice, onHost] : pairs_) {
            if (onHost.is_same(result)) {
                return onDevice;
            }
        }
        pretend_largest = std::max(pretend_largest, static_cast<long>(result.storage().nbytes()));
        return relabel(result, device);
    }

    /// `out=` and `resize_` may have given a twin other memory.
    void takeOverResizes() const {
        for (const auto& [onDevice, onHost] : pairs_) {
            if (addressOn(kCPU, onDevice.storage().data()) != onHost.storage().data()) {
                onDevice.storage().set_data_ptr_noswap(borrow(onHost.storage(), onDevice.device()));
                onDevice.storage().set_nbytes(onHost.storage().nbytes());
            }
            if (onDevice.sizes() != onHost.sizes() || onDevice.strides() != onHost.strides()) {
                layOutLike(onDevice, onHost);
            }
        }
    }

    Device device = currentDevice();

private:
    std::vector<std::pair<Tensor, Tensor>> pairs_;
};

void waitForDevice() {
    TORCH_CHECK(pretend_capturing == 0, "nothing may wait for the device while a graph is captured");
    ++pretend_waits;
    lateCopies.deliver();
}

void runOnHost(const OperatorHandle& op, torch::jit::Stack* stack) {
    const FunctionSchema& schema = op.schema();
    const auto first = stack->end() - std::ssize(schema.arguments());
    const bool isCopy = schema.name() == "aten::copy_";
    const Tensor onHost = isCopy && first[0].toTensor().is_cpu() ? first[0].toTensor() : Tensor();
    const bool arrivesLate = onHost.defined() && first[2].toBool();
    if (schema.name() == "aten::_local_scalar_dense" || (onHost.defined() && !arrivesLate)) {
        waitForDevice();
    } else if (isCopy && first[1].toTensor().is_cpu()) {
        lateCopies.deliver();
    }

    Twins twins;
    for (auto argument = first; argument != stack->end(); ++argument) {
        if (argument->isDevice() && argument->toDevice().is_cuda()) {
            twins.device = argument->toDevice().has_index() ? argument->toDevice() : currentDevice();
            *argument = Device(kCPU);
        }
        *argument = mapTensors(*argument, [&](const Tensor& tensor) { return twins.toHost(tensor); });
    }
    {
        const impl::ExcludeDispatchKeyGuard plain(autocast_dispatch_keyset |
                                                  autograd_dispatch_keyset_with_ADInplaceOrView);
        op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
    }
    twins.takeOverResizes();
    if (arrivesLate) {
        lateCopies.delay(onHost);
    }
    for (auto result = stack->end() - std::ssize(schema.returns()); result != stack->end() && !onHost.defined();
         ++result) {
        *result = mapTensors(*result, [&](const Tensor& tensor) { return twins.toDevice(tensor); });
    }
}

/// Views and `set_` touch no values, and their CPU kernels work for any device.
void runAsItIs(const OperatorHandle& op, torch::jit::Stack* stack) {
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

/// There is one stream, and all its work is always done.
struct Guard final : impl::DeviceGuardImplInterface {
    DeviceType type() const override { return kCUDA; }
    Device exchangeDevice(Device device) const override { return {kCUDA, std::exchange(currentIndex, device.index())}; }
    Device getDevice() const override { return currentDevice(); }
    void setDevice(Device device) const override { currentIndex = device.index(); }
    void uncheckedSetDevice(Device device) const noexcept override { currentIndex = device.index(); }
    Stream getStream(Device device) const noexcept override {
        return Stream(Stream::DEFAULT, device.has_index() ? device : currentDevice());
    }
    Stream getDefaultStream(Device device) const override { return getStream(device); }
    Stream getNewStream(Device device, int) const override { return getStream(device); }
    Stream getStreamFromGlobalPool(Device device, bool) const override { return getStream(device); }
    Stream exchangeStream(Stream stream) const noexcept override { return stream; }
    DeviceIndex deviceCount() const noexcept override { return 2; }
    void record(void**, const Stream&, DeviceIndex, EventFlag) const override {}
    void block(void*, const Stream&) const override {}
    bool queryEvent(void*) const override { return true; }
    void synchronizeStream(const Stream&) const override {}
};

/// Roughly CUDA's choice.
std::int64_t chooseAttention(const Tensor& query, const Tensor&, const Tensor&, const std::optional<Tensor>& mask,
                             double, bool, std::optional<double>, bool sharesHeads) {
    enum Backend : std::int64_t { kMath, kFlash, kEfficient, kCudnn };
    if (query.dim() != 4 || query.size(3) % 8 != 0 || query.element_size() > 4 || sharesHeads) {
        return kMath;
    }
    if (pretend_prefers_cudnn != 0) {
        return kCudnn;
    }
    return query.element_size() == 2 && !(mask && mask->defined()) ? kFlash : kEfficient;
}

} // namespace

namespace at {

struct CUDAHooks final : CUDAHooksInterface {
    explicit CUDAHooks(CUDAHooksArgs) {}
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasCUDA() const override { return true; }
    bool hasPrimaryContext(DeviceIndex) const override { return true; }
    DeviceIndex deviceCount() const override { return 2; }
    int getNumGPUs() const override { return 2; }
    bool compiledWithCuDNN() const override { return true; }
    long versionCuDNN() const override { return 91000; }
    long versionRuntimeCuDNN() const override { return 91000; }
    double batchnormMinEpsilonCuDNN() const override { return 0; }
    Allocator* getPinnedMemoryAllocator() const override { return GetDefaultCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

} // namespace at

C10_REGISTER_GUARD_IMPL(CUDA, Guard)

extern "C" void pretend_register(const char* name, int asItIs) {
    static auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
    SetAllocator(kCUDA, &deviceMemory);
    at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(chooseAttention);
    library->impl(name, asItIs != 0 ? torch::CppFunction::makeFromBoxedFunction<runAsItIs>()
                                    : torch::CppFunction::makeFromBoxedFunction<runOnHost>());
}

extern "C" void pretend_synchronize() {
    lateCopies.deliver();
}

extern "C" void pretend_resize(StorageImpl* storage, std::size_t bytes) {
    DataPtr fresh = bytes == 0 ? DataPtr(nullptr, storage->device()) : deviceMemory.allocate(bytes);
    deviceMemory.copy_data(fresh.get(), storage->data(), std::min(bytes, storage->nbytes()));
    storage->set_data_ptr_noswap(std::move(fresh));
    storage->set_nbytes(bytes);
}

#include "core/load/formats/numpy.h"

#include "core/load/formats/unsigned.h"
#include "core/load/formats/zip_archive.h"
#include "core/load/input_error.h"

#include <algorithm>
#include <charconv>

namespace retrograde {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::pair<std::string_view, DType> kNumpyTypes[] = {
    {"b1", DType::Bool},    {"u1", DType::UInt8},     {"i1", DType::Int8},       {"i2", DType::Int16},
    {"i4", DType::Int32},   {"i8", DType::Int64},     {"f2", DType::Half},       {"f4", DType::Float32},
    {"f8", DType::Float64}, {"c8", DType::Complex64}, {"c16", DType::Complex128}};

/// The header is a Python dict. This gives the text that follows one of its keys.
std::string_view field(std::string_view header, std::string_view key) {
    const std::size_t value = header.find_first_not_of(": ", header.find(':', header.find(key)));
    if (value == std::string_view::npos) {
        throw OpError("its header has no " + std::string(key));
    }
    return header.substr(value);
}

Shape shapeOf(std::string_view text) {
    Shape sizes;
    for (std::size_t at = text.find_first_not_of("(, "); at < text.size() && text[at] != ')';) {
        const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), sizes.emplace_back());
        if (error != std::errc()) {
            throw OpError("its shape is not a tuple of sizes");
        }
        at = text.find_first_not_of(", L", end - text.data());
    }
    return sizes;
}

DType typeOf(std::string_view code) {
    for (const auto& [name, dtype] : kNumpyTypes) {
        if (!code.empty() && code.substr(1) == name) {
            return dtype;
        }
    }
    throw OpError(code == "|O" ? "it holds pickled Python objects"
                               : "its element type " + std::string(code) + " is not supported");
}

Array parse(std::string_view bytes) {
    if (bytes.size() < 12 || !bytes.starts_with(kMagic)) {
        throw OpError("it does not start like one");
    }
    const std::size_t start = bytes[6] == 1 ? 10 : 12;
    std::size_t length = 0;
    for (std::size_t i = start; i-- > 8;) {
        length = length << 8 | static_cast<unsigned char>(bytes[i]);
    }
    if (length > bytes.size() - start) {
        throw OpError("it is truncated");
    }
    const std::string_view header = bytes.substr(start, length);
    std::string_view code = field(header, "'descr'").substr(1);
    code = code.substr(0, code.find('\''));
    const bool isWideUnsigned = code.ends_with("u2") || code.ends_with("u4") || code.ends_with("u8");
    const DType dtype = isWideUnsigned ? typeOf(std::string("<i") + code.back()) : typeOf(code);
    const Shape sizes = shapeOf(field(header, "'shape'"));
    std::string data(bytes.substr(start + length));
    if (std::ssize(data) / itemSize(dtype) < numel(sizes)) {
        throw OpError("it is truncated");
    }
    data.resize(numel(sizes) * itemSize(dtype));
    const std::int64_t numberSize = itemSize(realTypeOf(dtype));
    for (auto number = data.begin(); code[0] == '>' && number != data.end(); number += numberSize) {
        std::reverse(number, number + numberSize);
    }
    Array array = (isWideUnsigned ? unsignedFromBytes : Array::fromBytes)(sizes, dtype, std::as_bytes(std::span(data)));
    if (field(header, "'fortran_order'").starts_with("True")) {
        const Shape strides = contiguousStrides(Shape(sizes.rbegin(), sizes.rend()));
        array.strides.assign(strides.rbegin(), strides.rend());
    }
    return array.packed();
}

} // namespace

Array parseNpy(std::string_view bytes, const std::string& path) {
    try {
        return parse(bytes);
    } catch (const OpError& fault) {
        throw InputError(path, std::string("is not a usable .npy array: ") + fault.what());
    }
}

std::string npyBytes(const Array& array) {
    const auto typeFor = [](DType dtype) {
        return std::ranges::find(kNumpyTypes, dtype, &std::pair<std::string_view, DType>::second);
    };
    const Array values = array.packed(typeFor(array.dtype) == std::end(kNumpyTypes) ? DType::Float32 : array.dtype);
    std::string header =
        "{'descr': '<" + std::string(typeFor(values.dtype)->first) + "', 'fortran_order': False, 'shape': (";
    for (const std::int64_t size : values.sizes) {
        header += std::to_string(size) + ", ";
    }
    header += "), }";
    // The data starts at a multiple of 64 bytes, after 10 bytes of prefix and a line end.
    header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
    const std::vector<std::byte> data = values.toBytes();
    return std::string(kMagic) + '\1' + '\0' + static_cast<char>(header.size() & 0xffU) +
           static_cast<char>(header.size() >> 8U) + header +
           std::string(reinterpret_cast<const char*>(data.data()), data.size());
}

NamedArrays readNpz(const std::string& path, std::int64_t unpackedLimit) {
    constexpr std::string_view kExtension = ".npy";
    const ZipArchive archive(path, unpackedLimit);
    NamedArrays arrays;
    for (const std::string& name : archive.names()) {
        if (!name.ends_with(kExtension)) {
            throw InputError(path, "is a zip archive but not an .npz: it holds " + name);
        }
        try {
            arrays.emplace_back(name.substr(0, name.size() - kExtension.size()), parse(archive.read(name)));
        } catch (const OpError& fault) {
            throw InputError(path, name + " is not a usable array: " + fault.what());
        }
    }
    return arrays;
}

} // namespace retrograde

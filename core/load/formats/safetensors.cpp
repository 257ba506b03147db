#include "core/load/formats/safetensors.h"

#include "core/load/formats/unsigned.h"
#include "core/load/input_error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace retrograde {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 12> kTypeCodes{"BOOL", "U8",   "I8",  "I16", "I32", "I64",
                                                      "F16",  "BF16", "F32", "F64", "C64", "C128"};

Array readEntry(const nlohmann::json& entry, std::string_view data) {
    const auto code = entry.at("dtype").get<std::string>();
    const bool isWideUnsigned = code.starts_with('U') && code != "U8";
    const auto* known = std::ranges::find(kTypeCodes, isWideUnsigned ? "I" + code.substr(1) : code);
    if (known == kTypeCodes.end()) {
        throw OpError("the type " + code + " is not supported");
    }
    const auto countOf = [](const nlohmann::json& number) {
        // The library would convert any kind of number, whether or not it fits.
        if (!number.is_number_unsigned() || number.get<std::uint64_t>() > INT64_MAX) {
            throw OpError("its shape and data_offsets must be whole numbers");
        }
        return number.get<std::int64_t>();
    };
    Shape sizes;
    for (const nlohmann::json& size : entry.at("shape")) {
        sizes.push_back(countOf(size));
    }
    const auto begin = static_cast<std::size_t>(countOf(entry.at("data_offsets").at(0)));
    const auto end = static_cast<std::size_t>(countOf(entry.at("data_offsets").at(1)));
    if (begin > end || end > data.size()) {
        throw OpError("its values lie past the end, so the file is truncated");
    }
    return (isWideUnsigned ? unsignedFromBytes
                           : Array::fromBytes)(sizes, static_cast<DType>(known - kTypeCodes.begin()),
                                               std::as_bytes(std::span(data.substr(begin, end - begin))));
}

} // namespace

NamedArrays parseSafetensors(std::string_view bytes, const std::string& path) {
    std::uint64_t headerSize = UINT64_MAX;
    if (bytes.size() >= sizeof headerSize) {
        std::memcpy(&headerSize, bytes.data(), sizeof headerSize);
        bytes.remove_prefix(sizeof headerSize);
    }
    if (headerSize > bytes.size()) {
        throw InputError(path, "is truncated, or not in the safetensors format");
    }
    const auto header = nlohmann::json::parse(bytes.substr(0, headerSize), nullptr, false);
    if (!header.is_object()) {
        throw InputError(path, "is not in the safetensors format: its header is not a JSON object");
    }
    NamedArrays arrays;
    for (const auto& [name, entry] : header.items()) {
        try {
            if (name != "__metadata__") {
                arrays.emplace_back(name, readEntry(entry, bytes.substr(headerSize)));
            }
        } catch (const nlohmann::json::exception&) {
            throw InputError(path, "the tensor " + name + " lacks a valid dtype, shape or data_offsets");
        } catch (const OpError& error) {
            throw InputError(path, "the tensor " + name + " cannot be read: " + error.what());
        }
    }
    return arrays;
}

std::string encodeSafetensors(const NamedArrays& arrays) {
    auto header = nlohmann::json::object();
    std::string data;
    for (const auto& [name, array] : arrays) {
        const std::vector<std::byte> bytes = array.toBytes();
        header[name] = {{"dtype", kTypeCodes[static_cast<std::size_t>(array.dtype)]},
                        {"shape", std::vector<std::int64_t>(array.sizes.begin(), array.sizes.end())},
                        {"data_offsets", {data.size(), data.size() + bytes.size()}}};
        data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
    std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    text.append((8 - text.size() % 8) % 8, ' '); // Readers that map the file want the data aligned.
    const std::uint64_t headerSize = text.size();
    return std::string(reinterpret_cast<const char*>(&headerSize), sizeof headerSize) + text + data;
}

} // namespace retrograde

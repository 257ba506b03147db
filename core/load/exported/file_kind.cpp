#include "core/load/exported/file_kind.h"

#include "core/load/exported/exported.h"
#include "core/load/formats/file_types.h"
#include "core/load/formats/files.h"
#include "core/load/formats/zip_archive.h"
#include "core/load/input_error.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

constexpr const char* kHowToOpen =
    "Record a script that uses it with `retrograde record SCRIPT`, or export the model with "
    "`torch.export.save(torch.export.export(model, inputs), \"model.pt2\")`";

[[noreturn]] void refusePickle(const std::string& path, const char* kind) {
    throw InputError(path, fmt::format("is {}, and unpickling it could run any code. {}", kind, kHowToOpen),
                     InputError::Remedy::Record);
}

[[noreturn]] void refuseArrays(const std::string& path, const char* kind) {
    throw InputError(path,
                     fmt::format("is {}, which holds arrays but no graph. Arrays can be given to a .pt2 or an .onnx "
                                 "with --inputs. {}",
                                 kind, kHowToOpen));
}

void requirePt2Entries(const std::string& path, const Limits& limits) {
    const ZipArchive archive(path, limits.unpackedBytes);
    const auto has = [&](std::string_view ending) {
        return std::any_of(archive.names().begin(), archive.names().end(),
                           [&](const std::string& name) { return name.ends_with(ending); });
    };
    if (has("archive_format")) {
        return;
    }
    if (has("serialized_exported_program.json")) {
        throw InputError(path, "is a .pt2 in the layout of an old PyTorch; export it again with PyTorch 2.13 or later");
    }
    if (has("data.pkl")) {
        refusePickle(path, has("constants.pkl") ? "a TorchScript archive (torch.jit.save)"
                                                : "a pickled checkpoint (torch.save)");
    }
    if (has(".npy")) {
        refuseArrays(path, "a NumPy archive");
    }
    throw InputError(path, has("manifest.json") && has("mimetype")
                               ? "is a recording; rename it to end in .rgz"
                               : "is a zip archive, but not one from torch.export.save");
}

void refuseKnownStarts(const std::string& path, std::string_view start) {
    if (start.empty()) {
        throw InputError(path, "is empty");
    }
    if (start.starts_with("version https://git-lfs")) {
        throw InputError(path, "is a Git LFS pointer; fetch the model itself with `git lfs pull`");
    }
    const std::optional<FileType> type = typeBySignature(start);
    if (type == FileType::NumPy) {
        refuseArrays(path, "a NumPy file");
    }
    if (type == FileType::Safetensors) {
        refuseArrays(path, "a safetensors file");
    }
    if (type == FileType::Pickle) {
        refusePickle(path, "a pickled checkpoint (torch.save or pickle.dump)");
    }
    if (std::all_of(start.begin(), start.end(), [](unsigned char c) { return c >= '\t' && c < 0x7f; })) {
        throw InputError(path, start[0] == '<' ? "is a web page, not a model; a download may have failed"
                                               : "is text, not an exported model");
    }
}

} // namespace

bool looksExported(const std::string& path) {
    constexpr std::string_view kExtensions[] = {".pt2", ".onnx", ".pt",          ".pth", ".ckpt", ".bin",
                                                ".pkl", ".tar",  ".safetensors", ".npy", ".npz"};
    return std::find(std::begin(kExtensions), std::end(kExtensions), extensionOf(path)) != std::end(kExtensions);
}

exported::Format exported::formatOf(const std::string& path, const Limits& limits) {
    const std::string start = readFile(path, 64);
    const std::string extension = extensionOf(path);
    if (start.starts_with("PK")) {
        requirePt2Entries(path, limits);
        if (extension != ".pt2") {
            throw InputError(path, "is a torch.export archive; rename it to end in .pt2");
        }
        return Format::Pt2;
    }
    refuseKnownStarts(path, start);
    if (extension == ".onnx") {
        return Format::Onnx;
    }
    // An ONNX file starts with its first field, the IR version.
    throw InputError(path, start[0] == '\x08' ? "looks like an ONNX model; rename it to end in .onnx"
                                              : "is neither a torch.export archive nor an ONNX model");
}

} // namespace retrograde

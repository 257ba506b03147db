#pragma once

// A command describes its arguments as plain data. The parser, `--help`, the manual page and shell
// completion all read that one description.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace retrograde::cli {

constexpr int kExitOk = 0;
/// There is an error or a warning, the runs differ, or the cut is invalid.
constexpr int kExitFound = 1;
constexpr int kExitUnusable = 2;

/// The arguments are unusable. Like an InputError, it is printed and the program exits with 2.
class UsageError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

struct Option {
    /// With its dashes: "--output".
    std::string name;
    /// What help calls its value, such as "N" or "FILE". Empty for a flag.
    std::string value;
    std::string help;
    /// "-o", or empty.
    std::string shortName;
    bool required = false;
    bool repeatable = false;
};

struct Positional {
    /// "FILE"
    std::string name;
    std::string help;
    bool required = true;
    /// Takes all that remains, options included. No option may then follow the first positional.
    bool takesRest = false;
    bool repeatable = false;
};

/// What the user gave, by the name of the option ("--seed") or positional ("FILE").
/// The readers throw UsageError for a value of the wrong form.
class Invocation {
public:
    void set(const std::string& name, std::vector<std::string> values) { values_[name] = std::move(values); }

    bool has(const std::string& name) const { return values_.contains(name); }
    /// The last value given.
    std::string text(const std::string& name, const std::string& fallback = {}) const;
    std::vector<std::string> all(const std::string& name) const;
    std::optional<std::int64_t> integer(const std::string& name, std::int64_t least = 0) const;
    std::optional<double> real(const std::string& name) const;
    /// A number of bytes, with an optional unit in powers of 1024: "512MB", "8G".
    std::optional<std::int64_t> bytes(const std::string& name) const;

private:
    std::map<std::string, std::vector<std::string>> values_;
};

/// Returns the exit status. May throw InputError or UsageError.
using Action = std::function<int(const Invocation&)>;

struct Command {
    /// Empty for the command that opens the window.
    std::string name;
    /// One line, with no full stop.
    std::string summary;
    /// Whole sentences, for the end of `--help` and the manual page.
    std::string details;
    std::vector<Positional> positionals;
    std::vector<Option> options;
    /// It runs a file, and so also takes runOptionTable().
    bool runsFiles = true;
    Action run;
};

} // namespace retrograde::cli

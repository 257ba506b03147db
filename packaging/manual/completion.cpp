#include "app/cli/commands.h"
#include "app/cli/run_options.h"
#include "packaging/manual/manual.h"

#include <fmt/format.h>

namespace retrograde::manual {
namespace {

std::vector<cli::Option> optionsOf(const cli::Command& command) {
    std::vector<cli::Option> options = command.options;
    if (command.runsFiles) {
        options.insert(options.end(), cli::runOptionTable().begin(), cli::runOptionTable().end());
    }
    options.push_back({"--help", "", "Print the help", "-h"});
    if (command.name.empty()) {
        options.push_back({"--version", "", "Print the version"});
    }
    return options;
}

/// The command with no name is last, as the default of a shell's `case`.
std::vector<cli::Command> allCommands() {
    std::vector<cli::Command> all = cli::commands();
    all.push_back(cli::openCommand());
    return all;
}

std::string casePattern(const cli::Command& command) {
    return command.name.empty() ? "*" : command.name;
}

/// Puts a backslash before each of the given characters.
std::string backslashed(std::string_view text, std::string_view special) {
    std::string result;
    for (const char character : text) {
        if (special.find(character) != std::string_view::npos) {
            result += '\\';
        }
        result += character;
    }
    return result;
}

std::string zshQuoted(std::string_view text) {
    return '"' + backslashed(text, "\"\\$`") + '"';
}

std::string fishQuoted(std::string_view text) {
    return "'" + backslashed(text, "'\\") + "'";
}

bool takesPath(const cli::Option& option) {
    return option.value.starts_with("FILE") || option.value.starts_with("OUT") || option.value == "EXE" ||
           option.value == "DIR";
}

} // namespace

std::string bashCompletion() {
    std::string names;
    std::string cases;
    for (const cli::Command& command : allCommands()) {
        names += command.name + " ";
        std::string options;
        for (const cli::Option& option : optionsOf(command)) {
            options += option.name + " ";
        }
        cases += fmt::format("        {}) words='{}' ;;\n", casePattern(command), options);
    }
    return fmt::format(R"(_retrograde() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} words
    COMPREPLY=()
    if [[ $word == -* ]]; then
        case ${{COMP_WORDS[1]}} in
{}        esac
        mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
    elif ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W '{}' -- "$word"; compgen -f -- "$word")
    fi
}}
complete -o default -o filenames -F _retrograde retrograde
)",
                       cases, names);
}

std::string zshCompletion() {
    std::string text = "#compdef retrograde\n\nlocal -a subcommands=(\n";
    for (const cli::Command& command : cli::commands()) {
        text += "    " + zshQuoted(command.name + ":" + command.summary) + "\n";
    }
    text += ")\n(( CURRENT == 2 )) && _describe command subcommands\n\ncase $words[2] in\n";
    for (const cli::Command& command : allCommands()) {
        text += casePattern(command) + ")\n    _arguments";
        for (const cli::Option& option : optionsOf(command)) {
            const std::string help = "[" + backslashed(option.help, "[]:\\") + "]";
            const std::string value =
                option.value.empty() ? "" : ":" + option.value + (takesPath(option) ? ":_files" : ": ");
            for (const std::string& name : {option.name, option.shortName}) {
                if (!name.empty()) {
                    text += " \\\n        " +
                            zshQuoted(fmt::format("{}{}{}{}", option.repeatable ? "*" : "", name, help, value));
                }
            }
        }
        text += " \\\n        '*:file:_files' ;;\n";
    }
    return text + "esac\n";
}

std::string fishCompletion() {
    std::string text;
    for (const cli::Command& command : allCommands()) {
        if (!command.name.empty()) {
            text += fmt::format("complete -c retrograde -n __fish_use_subcommand -a {} -d {}\n", command.name,
                                fishQuoted(command.summary));
        }
        const std::string when =
            command.name.empty() ? "__fish_use_subcommand" : "__fish_seen_subcommand_from " + command.name;
        for (const cli::Option& option : optionsOf(command)) {
            const char* value = takesPath(option) ? " -r" : " -x";
            text += fmt::format("complete -c retrograde -n '{}' -l {}{}{} -d {}\n", when, option.name.substr(2),
                                option.shortName.empty() ? "" : " -s " + option.shortName.substr(1),
                                option.value.empty() ? "" : value, fishQuoted(option.help));
        }
    }
    return text;
}

} // namespace retrograde::manual

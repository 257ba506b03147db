#include "app/cli/command_line.h"

#include "app/cli/commands.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/load/input_error.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <QFileInfo>

#include <cerrno>
#include <cstring>

namespace retrograde::cli {
namespace {

void declare(CLI::App& parser, const Option& option, const std::string& group) {
    const std::string names = option.shortName.empty() ? option.name : option.shortName + "," + option.name;
    if (option.value.empty()) {
        parser.add_flag(names, option.help)->group(group)->disable_flag_override();
        return;
    }
    parser.add_option(names, CLI::callback_t(), option.help)
        ->group(group)
        ->type_name(option.value)
        ->required(option.required)
        ->multi_option_policy(option.repeatable ? CLI::MultiOptionPolicy::TakeAll : CLI::MultiOptionPolicy::TakeLast);
}

void declare(CLI::App& parser, const Command& command) {
    parser.footer(CLI::detail::trim_copy(command.details));
    for (const Positional& positional : command.positionals) {
        CLI::Option* added = parser.add_option(positional.name, CLI::callback_t(), positional.help);
        added->required(positional.required);
        if (positional.takesRest || positional.repeatable) {
            added->expected(0, -1)->allow_extra_args()->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
        }
        if (positional.takesRest) {
            parser.positionals_at_end();
        }
    }
    for (const Option& option : command.options) {
        declare(parser, option, "Options");
    }
    if (command.runsFiles) {
        for (const Option& option : runOptionTable()) {
            declare(parser, option, "Run options");
        }
    }
}

Invocation invocationOf(const CLI::App& parser) {
    Invocation invocation;
    for (const CLI::Option* option : parser.get_options()) {
        if (option->count() > 0) {
            invocation.set(option->get_name(), option->results());
        }
    }
    return invocation;
}

int refuse(const std::string& reason) {
    write(stderr, reason + "\n");
    return kExitUnusable;
}

int run(const Action& action, const Invocation& invocation) {
    try {
        const int status = action(invocation);
        if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
            return refuse(std::string("retrograde: cannot write to standard output: ") + std::strerror(errno));
        }
        return status;
    } catch (const InputError& error) {
        return refuse(error.what());
    } catch (const std::bad_alloc&) {
        return refuse("retrograde: out of memory; --shapes-only runs without values");
    } catch (const std::exception& error) {
        return refuse(std::string("retrograde: ") + error.what());
    }
}

const Command* commandNamed(std::string_view name) {
    const auto found = std::find_if(commands().begin(), commands().end(),
                                    [&](const Command& command) { return command.name == name; });
    return found == commands().end() ? nullptr : &*found;
}

} // namespace

const char* programVersion() {
    return RETROGRADE_VERSION;
}

int runCommandLine(int argc, const char* const* argv, const Action& openWindow) {
    // A command counts as one only in first place, so that a script's own arguments can be anything.
    const Command* named = argc > 1 ? commandNamed(argv[1]) : nullptr;
    const Command command = named != nullptr ? *named : openCommand();
    const std::string title = named != nullptr ? "retrograde " + command.name : "retrograde";

    CLI::App parser(command.summary, title);
    parser.get_formatter()->column_width(26);
    declare(parser, command);
    if (named == nullptr) {
        parser.set_version_flag("--version", std::string("retrograde ") + programVersion(), "Print the version");
        std::string list = "Commands:\n";
        for (const Command& each : commands()) {
            list += "  " + each.name + std::string(24 - each.name.size(), ' ') + each.summary + "\n";
        }
        parser.footer(list + "\n" + command.details);
    }
    // Any other first word would pass for the first file of a job.
    if (named == nullptr && argc > 2 && argv[1][0] != '-' && std::strchr(argv[1], '.') == nullptr &&
        !QFileInfo::exists(QString::fromLocal8Bit(argv[1]))) {
        return refuse(title + ": there is no command '" + argv[1] + "'\nTry '" + title + " --help'.");
    }
    try {
        const int skipped = named != nullptr ? 1 : 0;
        parser.parse(argc - skipped, argv + skipped);
    } catch (const CLI::Success& request) {
        return parser.exit(request);
    } catch (const CLI::ParseError& error) {
        return refuse(title + ": " + error.what() + "\nTry '" + title + " --help'.");
    }

    const Action& action = named != nullptr ? command.run : openWindow;
    if (!action) {
        return refuse(parser.help());
    }
    return run(action, invocationOf(parser));
}

} // namespace retrograde::cli

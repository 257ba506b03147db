#include "app/cli/command_line.h"
#include "app/cli/commands.h"
#include "app/cli/run_options.h"
#include "packaging/manual/manual.h"

#include <fmt/format.h>

namespace retrograde::manual {
namespace {

constexpr const char* kClosingSections = R"(.SH EXIT STATUS
.TP
.B 0
Success.
.TP
.B 1
.B check
found an error or a warning, the runs given to
.B compare
differ, or the cut made by
.B partition
is invalid.
.TP
.B 2
The input or the arguments are unusable.
.PP
.B record
exits with the status of the script.
.SH ENVIRONMENT
.TP
.B RETROGRADE_THREADS
The number of threads for numeric kernels. The default is
.BR OMP_NUM_THREADS ,
or else the number of processors.
.TP
.BR NO_COLOR ", " CLICOLOR_FORCE
Turn colour in the terminal off or on.
.SH EXAMPLES
Record a training script, open the recording, and write a report to send:
.PP
.EX
retrograde record \-o run.rgz train.py \-\-epochs 1
retrograde run.rgz
retrograde report run.rgz \-o report.html
.EE
.SH SEE ALSO
The manual, in
.IR share/doc/retrograde/docs .
)";

std::string escaped(std::string_view text) {
    std::string result;
    for (const char character : text) {
        switch (character) {
        case '\\':
            result += "\\e";
            break;
        case '-':
            result += "\\-";
            break;
        case '\'':
            result += "\\(aq";
            break;
        case '.':
            // At the start of a line it would be a request.
            result += result.empty() || result.back() == '\n' ? "\\&." : ".";
            break;
        default:
            result += character;
        }
    }
    return result;
}

std::string optionText(const std::string& name, const std::string& value) {
    return fmt::format("\\fB{}\\fR{}", escaped(name), value.empty() ? "" : " \\fI" + escaped(value) + "\\fR");
}

std::string synopsis(const cli::Command& command) {
    std::string text =
        fmt::format("\\fBretrograde{}\\fR [\\fIoptions\\fR]", command.name.empty() ? "" : " " + command.name);
    for (const cli::Positional& positional : command.positionals) {
        const std::string name =
            fmt::format("\\fI{}\\fR{}", positional.name, positional.takesRest || positional.repeatable ? "..." : "");
        text += positional.required ? " " + name : " [" + name + "]";
    }
    for (const cli::Option& option : command.options) {
        if (option.required) {
            text += " " + optionText(option.shortName.empty() ? option.name : option.shortName, option.value);
        }
    }
    return text + "\n";
}

std::string optionList(const std::vector<cli::Option>& options) {
    std::string text;
    for (const cli::Option& option : options) {
        const std::string shortForm = option.shortName.empty() ? "" : optionText(option.shortName, "") + ", ";
        text += fmt::format(".TP\n{}{}\n{}\n", shortForm, optionText(option.name, option.value), escaped(option.help));
    }
    return text;
}

std::string description(const cli::Command& command) {
    std::string text = escaped(command.summary + ". " + command.details) + "\n";
    for (const cli::Positional& positional : command.positionals) {
        text += fmt::format(".TP\n.I {}\n{}\n", positional.name, escaped(positional.help));
    }
    return text + optionList(command.options);
}

} // namespace

std::string manPage() {
    const cli::Command open = cli::openCommand();
    std::string page =
        fmt::format(".TH RETROGRADE 1 \"\" \"Retrograde {}\" \"User Commands\"\n", cli::programVersion());
    page +=
        ".nh\n.ad l\n.SH NAME\nretrograde \\- debugger for PyTorch's autograd graphs\n.SH SYNOPSIS\n" + synopsis(open);
    for (const cli::Command& command : cli::commands()) {
        page += ".br\n" + synopsis(command);
    }
    page += ".SH DESCRIPTION\n" + description(open) + ".SH COMMANDS\n";
    for (const cli::Command& command : cli::commands()) {
        page += ".SS " + command.name + "\n" + description(command);
    }
    page += ".SH RUN OPTIONS\nThe window and every command that runs a file take these.\n";
    return page + optionList(cli::runOptionTable()) + kClosingSections;
}

} // namespace retrograde::manual

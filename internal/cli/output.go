package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

type outputFormat string

const (
	outputText outputFormat = "text"
	outputJSON outputFormat = "json"
)

func (o *outputFormat) addFlag(cmd *cobra.Command) {
	*o = outputText
	cmd.Flags().VarP(o, "output", "o", "Output format.")
	formats := []string{string(outputText), string(outputJSON)}
	complete := cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("output", complete))
}

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "text|json" }

func (o *outputFormat) Set(value string) error {
	format := outputFormat(value)
	if format != outputText && format != outputJSON {
		return errors.New("use text or json")
	}
	*o = format
	return nil
}

// write prints a report: as JSON, or by its String method.
func (o *outputFormat) write(w io.Writer, report fmt.Stringer) error {
	if *o == outputJSON {
		return display.WriteJSON(w, report)
	}
	text := report.String()
	if wantsColor(w) {
		text = display.Color(text)
	}
	_, err := io.WriteString(w, text)
	return err
}

func wantsColor(w io.Writer) bool {
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return false
	}
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// printToStderr prints one line for the person at the terminal. Standard output is for the report, which a script
// may read.
func printToStderr(cmd *cobra.Command, line string) {
	fmt.Fprintln(cmd.ErrOrStderr(), cluster.Printable(line))
}

// printChanges lists changes to the cloud, each with its reason.
func printChanges(page *display.Page, changes []change.Entry) {
	for _, entry := range changes {
		page.Linef("  - %s", entry.Change)
		page.Linef("      because %s", entry.Reason)
	}
}

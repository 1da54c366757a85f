package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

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
	formats := cobra.FixedCompletions([]string{string(outputText), string(outputJSON)}, cobra.ShellCompDirectiveNoFileComp)
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("output", formats))
}

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "text|json" }

func (o *outputFormat) Set(value string) error {
	if format := outputFormat(value); format != outputText && format != outputJSON {
		return errors.New("use text or json")
	}
	*o = outputFormat(value)
	return nil
}

// write prints a report: as JSON, or by its String method.
func (o *outputFormat) write(w io.Writer, report fmt.Stringer) (err error) {
	var text string
	switch {
	case *o == outputJSON:
		text, err = display.JSON(report)
	case wantsColor(w):
		text = display.Color(report.String())
	default:
		text = report.String()
	}
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	return err
}

func wantsColor(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// tell prints one line for the person at the terminal, beside the report that a script may read.
func tell(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), cluster.Printable(fmt.Sprintf(format, args...)))
}

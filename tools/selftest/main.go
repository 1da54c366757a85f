// Command selftest checks osc-ccm's assumptions about the cloud on a real account, in a scratch Net of its own.
// It is no part of the osc-ccm binary. docs/assumptions.md says how to run it.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

//go:generate go run . manual ../../docs/assumptions.md

const usage = `Usage:
  make selftest [ARGS='flags']        check the assumptions in a scratch Net, then remove it
  make selftest-sweep [ARGS='flags']  remove what a run that crashed has left

Keys and region come from OSC_ACCESS_KEY, OSC_SECRET_KEY and OSC_REGION, or from a profile file.
Exit codes: 0 nothing is contradicted, 1 something is, 2 a check or the removal could not be finished.

`

const (
	exitContradicted = 1
	exitUnfinished   = 2
)

var (
	errDeclined     = errors.New("the answer was not yes, so nothing was changed")
	errContradicted = errors.New("this cloud contradicts an assumption; please paste the report into an issue")
)

type options struct {
	yes           bool
	image, vmType string
	bucket        string
	// addresses are split in two halves: one for the Net, one for pods.
	addresses       netip.Prefix
	report, journal string
}

// environment is what the program takes from its process.
type environment struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	config         func(context.Context) (outscale.Config, error)
	send           sender
}

func main() {
	// Ctrl-C also ends the reader of a pipe, and that must not stop the removal.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(
		run(
			ctx,
			os.Args[1:],
			environment{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, config: loadConfig, send: sendOverTCP},
		),
	)
}

func loadConfig(ctx context.Context) (outscale.Config, error) {
	return outscale.LoadConfig(ctx, "", func(context.Context) (cluster.Zone, error) {
		return "", errors.New("the self-test never guesses it")
	})
}

func run(ctx context.Context, args []string, env environment) (exitCode int) {
	err := dispatch(ctx, args, env)
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(env.stderr, "selftest:", err)
	if errors.Is(err, errContradicted) {
		return exitContradicted
	}
	return exitUnfinished
}

func dispatch(ctx context.Context, args []string, env environment) error {
	o, words, err := parseFlags(args, env.stderr)
	switch {
	case err != nil:
		return err
	case len(words) == 2 && words[0] == "manual":
		return writeManual(words[1])
	case len(words) > 1 || len(words) == 1 && words[0] != "sweep":
		return fmt.Errorf("unexpected arguments %q; see --help", words)
	}
	cfg, err := env.config(ctx)
	if err != nil {
		return err
	}
	c := &console{in: bufio.NewReader(env.stdin), out: env.stderr, start: time.Now()}
	if len(words) == 1 {
		return sweepCommand(ctx, c, cfg, o)
	}
	return checkCommand(ctx, c, cfg, o, env)
}

func parseFlags(args []string, stderr io.Writer) (o options, words []string, err error) {
	fs := pflag.NewFlagSet("selftest", pflag.ContinueOnError)
	fs.Usage = func() { fmt.Fprint(stderr, usage, fs.FlagUsagesWrapped(120)) }
	fs.BoolVar(&o.yes, "yes", false, "Agree in advance, instead of typing yes.")
	fs.StringVar(
		&o.image,
		"image",
		"",
		"Id of a Linux image with cloud-init, systemd and python3, such as Outscale's Ubuntu. Without it, no VM is "+
			"started.",
	)
	fs.StringVar(&o.vmType, "vm-type", "tinav6.c1r1p2", "Type of the two VMs.")
	fs.StringVar(
		&o.bucket,
		"log-bucket",
		"",
		"Bucket that may receive an LBU's access log. Whatever the cloud writes there stays.",
	)
	fs.TextVar(
		&o.addresses,
		"range",
		netip.MustParsePrefix("10.213.0.0/23"),
		"A private /23, for the Net and the pods. It may overlap other Nets.",
	)
	fs.StringVar(&o.report, "report", "selftest-report.json", "File for the JSON report.")
	fs.StringVar(
		&o.journal,
		"journal",
		"selftest-journal.json",
		"File in which a run notes, for the sweep, what it has not tagged yet.",
	)
	switch err := fs.Parse(args); {
	case err != nil:
		return o, nil, err
	case o.image != "" && !regexp.MustCompile(`^ami-[0-9a-f]{8}$`).MatchString(o.image):
		return o, nil, fmt.Errorf("--image: %q is not the id of an image, such as ami-12345678", o.image)
	case !o.addresses.Addr().Is4() || o.addresses.Bits() != 23 || o.addresses != o.addresses.Masked():
		return o, nil, fmt.Errorf("--range: %s is not an IPv4 /23, such as 10.213.0.0/23", o.addresses)
	}
	return o, fs.Args(), nil
}

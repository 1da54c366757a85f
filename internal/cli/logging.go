package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
)

// maxLogLevel is the highest level that shows no secret. From level 8, client-go logs the body of each request and
// reply. Those hold the contents of Secrets, and the token of everyone who reads the metrics.
const maxLogLevel = 7

// limitLogLevels keeps -v and --vmodule of every command at or below maxLogLevel.
func limitLogLevels(root *cobra.Command) {
	// The commands that have no log flags of their own inherit these.
	logs.AddFlags(root.PersistentFlags())
	flagSets := []*pflag.FlagSet{root.PersistentFlags(), root.Flags()}
	for _, cmd := range root.Commands() {
		flagSets = append(flagSets, cmd.Flags())
	}
	for _, fs := range flagSets {
		for _, name := range []string{"v", "vmodule"} {
			if flag := fs.Lookup(name); flag != nil {
				flag.Value = limitedLevels{flag.Value}
				flag.Usage += fmt.Sprintf(". A level above %d counts as %[1]d, to keep secrets out.", maxLogLevel)
			}
		}
	}
}

// limitedLevels is a flag that takes a level, or a list of pattern=level.
type limitedLevels struct{ pflag.Value }

func (l limitedLevels) Set(value string) error {
	items := strings.Split(value, ",")
	for i, item := range items {
		start := strings.LastIndex(item, "=") + 1
		if level, err := strconv.Atoi(item[start:]); err == nil && level > maxLogLevel {
			items[i] = item[:start] + strconv.Itoa(maxLogLevel)
		}
	}
	return l.Value.Set(strings.Join(items, ","))
}

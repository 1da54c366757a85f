// Command gendoc writes the annotations' reference page to the path that it is given. Without an argument, it prints
// every key.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
)

func main() {
	if len(os.Args) == 1 {
		fmt.Println(strings.Join(annotations.Keys(), "\n"))
		return
	}
	if err := os.WriteFile(
		os.Args[1],
		[]byte(annotations.Reference()),
		0o644,
	); err != nil { //nolint:gosec // A page of the manual.
		log.Fatal(err)
	}
}

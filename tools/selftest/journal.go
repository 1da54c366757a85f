package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// journal is a file that exists for as long as a run may have something in the cloud. A Net, an internet service
// and a public IP get their tag only in a second call, and until then the journal is the only record of them.
type journal struct {
	Run string `json:"run"`
	// Account is a digest of the region and the access key.
	Account  string      `json:"account"`
	Untagged []*creation `json:"untagged"`
	// Net is set once the run's Net has its tag.
	Net cluster.NetID `json:"net,omitempty"`

	path string
}

// creation is a resource that was asked for and has no tag yet.
type creation struct {
	Kind kind `json:"kind"`
	// Before lists the resources of the kind that existed already.
	Before []string `json:"before"`
	// ID is empty until the reply has come.
	ID string `json:"id"`
}

func accountDigest(cfg outscale.Config) string {
	return cluster.Digest([]string{cfg.Region, cfg.Credentials().AccessKey})
}

// readJournal returns nil if there is no journal.
func readJournal(path string) (*journal, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	j := &journal{path: path}
	if err == nil {
		err = json.Unmarshal(data, j)
	}
	if err != nil {
		return nil, fmt.Errorf(
			"cannot read the journal %s: %w; without that file, the sweep still finds all that is tagged",
			path,
			err,
		)
	}
	return j, nil
}

// save replaces the file in one step, so that a crash leaves either the old journal or the new one.
func (j *journal) save() error {
	data, err := json.Marshal(j)
	if err == nil {
		err = os.WriteFile(j.path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(j.path+".new", j.path)
	}
	if err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	return nil
}

func (j *journal) add(c *creation) error {
	j.Untagged = append(j.Untagged, c)
	return j.save()
}

func (j *journal) drop(c *creation) error {
	j.Untagged = slices.DeleteFunc(j.Untagged, func(other *creation) bool { return other == c })
	return j.save()
}

// knownIDs returns the untagged resources whose creation was answered.
func (j *journal) knownIDs() (ids []string) {
	for _, c := range j.Untagged {
		if c.ID != "" {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// suspects reports whether a resource may be the result of a creation that was never answered.
func (j *journal) suspects(r standalone) bool {
	return len(r.tags) == 0 && !r.inUse && slices.ContainsFunc(j.Untagged, func(c *creation) bool {
		return c.Kind == r.kind && c.ID == "" && !slices.Contains(c.Before, r.id)
	})
}

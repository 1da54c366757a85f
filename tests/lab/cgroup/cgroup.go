// Package cgroup makes control groups below the caller's own, under cgroup v1 and v2.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const mountPoint = "/sys/fs/cgroup"

// needed are the controllers without which a kubelet does not start.
var needed = []string{"cpu", "memory", "pids"}

// Group is one control group, with a folder in each hierarchy.
type Group []Folder

// Folder is a group's place in one hierarchy.
type Folder struct {
	// Controllers are those of a v1 hierarchy, as its mount options. They are empty for v2.
	Controllers string
	Path        string
}

func (f Folder) has(controller string) bool {
	return slices.Contains(strings.Split(f.Controllers, ","), controller)
}

// Own returns the group of this process.
func Own() (Group, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("the kernel has no cgroups: %w", err)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	group := locate(string(memberships), string(mounts))
	if len(group) == 0 {
		return nil, fmt.Errorf("this process's cgroup is not mounted under %s", mountPoint)
	}
	return group, nil
}

// locate leaves out a hierarchy that is not mounted.
func locate(memberships, mounts string) (group Group) {
	for line := range strings.Lines(memberships) {
		_, membership, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(membership, ":")
		for mount := range strings.Lines(mounts) {
			place, source, _ := strings.Cut(mount, " - ")
			root, dir := strings.Fields(place)[3], strings.Fields(place)[4]
			below, err := filepath.Rel(root, path)
			if err == nil && filepath.IsLocal(below) && strings.HasPrefix(dir, mountPoint) &&
				holds(source, controllers) {
				group = append(group, Folder{controllers, filepath.Join(dir, below)})
				break
			}
		}
	}
	return group
}

// holds reports whether a mount, given as "type source options", is the hierarchy of some controllers.
func holds(source, controllers string) bool {
	fields := strings.Fields(source)
	if controllers == "" {
		return fields[0] == "cgroup2"
	}
	first, _, _ := strings.Cut(controllers, ",")
	return fields[0] == "cgroup" && slices.Contains(strings.Split(fields[len(fields)-1], ","), first)
}

// Version is 1 if any hierarchy is of v1, and else 2.
func (g Group) Version() int {
	if slices.ContainsFunc(g, func(f Folder) bool { return f.Controllers != "" }) {
		return 1
	}
	return 2
}

// V1Hierarchies returns the mount options of each v1 hierarchy.
func (g Group) V1Hierarchies() (options []string) {
	for _, f := range g {
		if f.Controllers != "" {
			options = append(options, f.Controllers)
		}
	}
	return options
}

// Child names a group below this one.
func (g Group) Child(name string) Group {
	child := slices.Clone(g)
	for i := range child {
		child[i].Path = filepath.Join(child[i].Path, name)
	}
	return child
}

// Create makes the group.
func (g Group) Create() error {
	for _, f := range g {
		if err := os.Mkdir(f.Path, 0o755); err != nil {
			return fmt.Errorf("create a cgroup: %w", err)
		}
		if !f.has("cpuset") {
			continue
		}
		// A new v1 cpuset is empty, and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if err := write(f.Path, file, words(filepath.Dir(f.Path), file)...); err != nil {
				return err
			}
		}
	}
	return nil
}

// Weigh gives the group the CPU time of that many ordinary siblings, when there is not enough for all.
func (g Group) Weigh(siblings int) error {
	if g.Version() == 2 {
		return write(g[0].Path, "cpu.weight", strconv.Itoa(100*siblings))
	}
	for _, f := range g {
		if f.has("cpu") {
			return write(f.Path, "cpu.shares", strconv.Itoa(1024*siblings))
		}
	}
	return nil
}

// Add moves a process into the group.
func (g Group) Add(pid int) error {
	for _, f := range g {
		if err := write(f.Path, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the group and all below it. It waits a while for killed processes to leave, and kills none itself.
func (g Group) Remove() error {
	deadline := time.Now().Add(30 * time.Second)
	var errs []error
	for _, f := range g {
		err := removeTree(f.Path)
		for errors.Is(err, syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(100 * time.Millisecond)
			err = removeTree(f.Path)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func removeTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeTree(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.Remove(dir)
}

// words returns nothing for a file that cannot be read.
func words(dir, file string) []string {
	content, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(content))
}

func write(dir, file string, values ...string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(strings.Join(values, " ")), 0o644)
}

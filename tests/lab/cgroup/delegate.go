package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const cure = "give the lab a cgroup of its own, as in `systemd-run --scope -p Delegate=yes make lab`"

// Delegate lets the group's children use the controllers that a kubelet needs, and returns how to undo that.
//
// Under v2 only a group without processes can hand controllers down. So this process and its ancestors, such as make,
// wait in a child of that name meanwhile. A group that holds any other process is refused.
func (g Group) Delegate(waitingRoom string) (undo func() error, err error) {
	nothing := func() error { return nil }
	if g.Version() == 1 {
		if absent := lacking(strings.Split(strings.Join(g.V1Hierarchies(), ","), ",")); len(absent) > 0 {
			return nil, fmt.Errorf("the cgroup controllers %v are not mounted, and a kubelet needs them", absent)
		}
		return nothing, nil
	}
	dir := g[0].Path
	if absent := lacking(words(dir, "cgroup.controllers")); len(absent) > 0 {
		return nil, fmt.Errorf("the cgroup %s lacks the controllers %v: %s", dir, absent, cure)
	}
	if len(lacking(words(dir, "cgroup.subtree_control"))) == 0 {
		return nothing, nil
	}
	residents, family := words(dir, "cgroup.procs"), ancestry(strconv.Itoa(os.Getpid()))
	isStranger := func(pid string) bool { return !slices.Contains(family, pid) }
	// The machine's root group, whose settings are machine-wide, is the one without a type.
	if len(words(dir, "cgroup.type")) == 0 || slices.ContainsFunc(residents, isStranger) {
		return nil, fmt.Errorf("the cgroup %s is shared with other programs: %s", dir, cure)
	}

	room := g.Child(waitingRoom)
	undo = func() error { return errors.Join(control(dir, "-"), move(room[0].Path, dir), room.Remove()) }
	if err := errors.Join(room.Create(), move(dir, room[0].Path), g.HandDown()); err != nil {
		return nil, errors.Join(fmt.Errorf("hand down the controllers of %s: %w; %s", dir, err, cure), undo())
	}
	return undo, nil
}

// HandDown lets the children of a group that holds no process use all of its controllers.
func (g Group) HandDown() error {
	if g.Version() == 1 {
		return nil
	}
	return control(g[0].Path, "+")
}

func lacking(controllers []string) []string {
	return slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return slices.Contains(controllers, name) })
}

// control turns all of a group's controllers on or off for its children.
func control(dir, sign string) error {
	return write(dir, "cgroup.subtree_control", sign+strings.Join(words(dir, "cgroup.controllers"), " "+sign))
}

func move(from, to string) error {
	for _, pid := range words(from, "cgroup.procs") {
		if err := write(to, "cgroup.procs", pid); err != nil {
			return err
		}
	}
	return nil
}

// ancestry returns the ids of a process and of all its ancestors.
func ancestry(pid string) []string {
	status := words("/proc/"+pid, "status")
	if i := slices.Index(status, "PPid:"); i >= 0 {
		return append(ancestry(status[i+1]), pid)
	}
	return nil
}

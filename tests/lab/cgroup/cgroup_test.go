package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheOwnGroupIsFoundInEveryLayout(t *testing.T) {
	for name, c := range map[string]struct {
		memberships, mounts string
		want                Group
		version             int
	}{
		"v2": {
			"0::/user.slice/run.scope\n",
			"26 1 0:24 / /proc rw - proc proc rw\n30 1 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 " +
				"rw,nsdelegate\n",
			Group{{"", "/sys/fs/cgroup/user.slice/run.scope"}}, 2,
		},
		"v1 beside v2, with a hierarchy that is not mounted": {
			"4:pids:/\n3:cpuset:/\n2:cpu,cpuacct:/a\n0::/b\n",
			"37 36 0:33 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n" +
				"38 36 0:34 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
				"39 36 0:35 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n",
			Group{{"cpuset", "/sys/fs/cgroup/cpuset"}, {"cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct/a"}, {"", "/sys/fs/cgroup/unified/b"}}, 1,
		},
		"a container that sees only its own part": {
			"4:memory:/docker/1/job\n",
			"40 36 0:36 /docker/2 /sys/fs/cgroup/other rw - cgroup cgroup rw,memory\n" +
				"41 36 0:36 /docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			Group{{"memory", "/sys/fs/cgroup/memory/job"}}, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			group := locate(c.memberships, c.mounts)
			assert.Equal(t, c.want, group)
			assert.Equal(t, c.version, group.Version())
		})
	}
}

func TestAGroupThatIsNotTheLabsAloneIsLeftAsItIs(t *testing.T) {
	own := strconv.Itoa(os.Getpid())
	for want, files := range map[string]map[string]string{
		"lacks the controllers [cpu]": {"cgroup.controllers": "memory pids", "cgroup.type": "domain", "cgroup.procs": own},
		"is shared with other":        {"cgroup.controllers": "cpu memory pids", "cgroup.type": "domain", "cgroup.procs": own + "\n99999999"},
		"is shared with":              {"cgroup.controllers": "cpu memory pids", "cgroup.procs": own},
	} {
		dir := t.TempDir()
		for name, content := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		_, err := Group{{Path: dir}}.Delegate("room")
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "systemd-run")
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, entries, len(files))
	}
}

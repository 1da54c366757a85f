package connect

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestSettingsReplaceTheMetadataService(t *testing.T) {
	metadata := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the metadata service was asked for %s", r.URL.Path)
	}))
	defer metadata.Close()
	for _, tt := range []struct {
		variable, flag string
		want           []string
		wantErr        string
	}{
		{want: []string{"Prod"}},
		{variable: " new, old,\n", want: []string{"new", "old"}},
		{variable: "“prod”", wantErr: "has a quote"},
		{variable: "prod\u200b", wantErr: `"prod\u200b"`},
		{flag: "--drift-period=0", wantErr: "--drift-period must be positive"},
		{flag: "--oapi-retry-count=-1", wantErr: "cannot be negative"},
	} {
		for name, value := range map[string]string{
			"HOME": t.TempDir(), "KUBERNETES_SERVICE_HOST": "", "OSC_PROFILE": "", "OSC_CONFIG_FILE": "", "OSC_REGION": "",
			"OSC_ENDPOINT_METADATA": metadata.URL, "OSC_ENDPOINT_API": metadata.URL, "OSC_ENDPOINT_LBU": metadata.URL,
			"OSC_ACCESS_KEY": "AK", "OSC_SECRET_KEY": "SK", "OSC_CLUSTER_ID": tt.variable,
		} {
			t.Setenv(name, value)
		}
		options, flags := Options{CloudConfig: saved(t, cloudConfig)}, pflag.NewFlagSet("", pflag.ContinueOnError)
		options.AddFlags(flags)
		require.NoError(t, flags.Parse([]string{cmp.Or(tt.flag, "--")}))
		connection, err := Load(t.Context(), options)
		if tt.wantErr != "" {
			require.ErrorContains(t, err, tt.wantErr)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, tt.want, connection.ClusterIDs)
	}
}

func connectionOn(t *testing.T, cloud *simulator.Cloud, self simulator.VM) *Connection {
	inv := inproc.Inventory(t.Context(), cloud, "unused")
	return &Connection{Client: inv.Client, Timing: inv.Timing, Self: cluster.VMID(self.ID)}
}

func TestAnOutageAtStartUpIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := simulator.New(simulator.Options{})
		demo := cloud.BuildCluster(simulator.ClusterSpec{})
		start := time.Now()
		time.AfterFunc(time.Hour, cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage}))

		inv, err := connectionOn(t, cloud, cloud.AddVM(demo.ControlPlane(0))).Await(t.Context(), func(error) {})
		require.NoError(t, err)
		assert.Equal(t, demo.ID, inv.Cluster.ID())
		assert.EqualValues(t, demo.NetID, inv.Snapshot().Net)
		assert.Less(t, time.Since(start), time.Hour+10*time.Second)
	})
}

func TestAnUntaggedVMIsNotWaitedForAndStillShowsTheNet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := simulator.New(simulator.Options{})
		demo := cloud.BuildCluster(simulator.ClusterSpec{})
		connection := connectionOn(t, cloud, cloud.AddVM(simulator.VMSpec{NICSpec: demo.ControlPlane(0).NICSpec}))
		_, err := connection.Await(t.Context(), func(error) {})
		require.ErrorIs(t, err, ErrNoClusterID)
		require.ErrorIs(t, err, cluster.ErrUntagged)

		connection.ClusterIDs = []string{"stand-in"}
		inv, err := connection.Open(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, demo.NetID, inv.Snapshot().Net)
	})
}

package outscale

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
		connection, err := NewConnection(t.Context(), options)
		if tt.wantErr != "" {
			require.ErrorContains(t, err, tt.wantErr)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, tt.want, connection.ClusterIDs)
	}
}

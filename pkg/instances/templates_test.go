package instances

import (
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

func TestTemplatesCallMethodsAsTheStandardLibraryDoes(t *testing.T) {
	data := templateData{
		SubRegion: "eu-west-2a", Region: "eu-west-2", Roles: []string{"worker"},
		Tags: cluster.Tags{"gpu": "", "Region": "north", "OscK8sRole/worker": "", "OscK8sClusterID/prod": "owned", cluster.TagService: "web"},
	}
	for text, works := range map[string]bool{
		`{{ .Tags.Has "gpu" }} {{ "ssd" | .Tags.Has }} {{ $.Tags.Has "gpu" }}`:                                            true,
		`{{ if .Tags.Has "ssd" }}a{{ else if not (.Tags.Has "gpu") }}b{{ else }}{{ .Tags.Roles }}{{ end }}`:               true,
		`{{ range .Tags.ClusterIDs }}{{ . }}{{ $.SubRegion.Region }}{{ end }}`:                                            true,
		`{{ with .Tags }}{{ .Roles }} {{ .Region }} {{ .Service }} {{ .Has "gpu" }}{{ end }}`:                             true,
		`{{ with .SubRegion }}{{ .Region }}{{ end }} {{ .Region }} {{ .Roles }}`:                                          true,
		`{{ $tags := .Tags }}{{ index $tags.Roles 0 }} {{ len .Roles }} {{ eq .Region .SubRegion.Region }}`:               true,
		`{{ (.Tags.With .Tags).Has "gpu" }} {{ (.Tags.With .Tags).gpu }} {{ (.).Tags.Roles }}`:                            true,
		`{{ define "a" }}{{ .Region }}{{ end }}{{ define "b" }}b{{ end }}{{ template "a" .SubRegion }}{{ template "b" }}`: true,
		``:                       true,
		`{{ .Tags.Has }}`:        false,
		`{{ .SubRegion.Roles }}`: false,
		`{{ len .ID.Region }}`:   false,
		`{{ .Service }}`:         false,
	} {
		var want, got strings.Builder
		wantErr := template.Must(template.New("label").Option("missingkey=error").Parse(text)).Execute(&want, data)
		require.Equal(t, works, wantErr == nil, "%s: %v", text, wantErr)

		parsed, err := parseTemplate("label", text)
		require.NoError(t, err)
		err = parsed.Execute(&got, data)
		assert.Equal(t, works, err == nil, "%s: %v", text, err)
		assert.Equal(t, want.String(), got.String(), text)
	}
}

func TestTheErrorForAMissingTagShowsNoOtherTag(t *testing.T) {
	_, err := member(cluster.Tags{"owner": "private"}, "Region")
	require.ErrorContains(t, err, "has no Region")
	assert.NotContains(t, err.Error(), "private")
}

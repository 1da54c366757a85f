package model

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// PortReservation is how long a port of a shared LBU waits for the namespace that gave it up.
const PortReservation = 5 * time.Minute

// Release is some ports of a shared LBU that a namespace has given up.
type Release struct {
	// Namespace is empty if the ports' Service was removed while no controller ran.
	Namespace string
	At        time.Time
	Ports     []outscale.Port
}

// Releases are those of one shared LBU.
type Releases []Release

// Of returns the release of a port.
func (r Releases) Of(port outscale.Port) (Release, bool) {
	for _, release := range r {
		if slices.Contains(release.Ports, port) {
			return release, true
		}
	}
	return Release{}, false
}

// Tag returns the value of TagReleasedPorts, such as "shop@1767225600=80,443".
func (r Releases) Tag() string {
	return JoinForTag(lists.Map(r, func(release Release) string {
		ports := lists.Map(release.Ports, func(port outscale.Port) string { return strconv.Itoa(int(port)) })
		return fmt.Sprintf("%s@%d=%s", release.Namespace, release.At.Unix(), strings.Join(ports, ","))
	}))
}

var releaseForm = regexp.MustCompile(`(\S*)@(\d+)=([\d,]+)`)

// ParseReleases reads the value of TagReleasedPorts.
func ParseReleases(tag string) Releases {
	var releases Releases
	for _, match := range releaseForm.FindAllStringSubmatch(tag, -1) {
		seconds, _ := strconv.ParseInt(match[2], 10, 64) // The form has only digits here.
		release := Release{Namespace: match[1], At: time.Unix(seconds, 0)}
		for text := range strings.SplitSeq(match[3], ",") {
			if port, err := strconv.ParseUint(text, 10, 16); err == nil {
				release.Ports = append(release.Ports, outscale.Port(port))
			}
		}
		releases = append(releases, release)
	}
	return releases
}

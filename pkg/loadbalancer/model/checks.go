package model

import "errors"

// KubeProxyPath is where kube-proxy says whether it works.
const KubeProxyPath = "/healthz"

// TimingSet says which of the values that decide how soon a check takes a backend down were chosen by a user.
type TimingSet struct{ Interval, Timeout, UnhealthyThreshold bool }

// DefaultCheck is what LBUs check if a Service under the Cluster policy does not choose. It is the same for the whole
// cluster. The zero value means that it is undecided, so that each LBU keeps the check that it has.
type DefaultCheck string

// The default checks.
const (
	UndecidedCheck DefaultCheck = ""
	KubeProxyCheck DefaultCheck = "kube-proxy"
	NodePortCheck  DefaultCheck = "node-port"
)

// autoCheck is the flag's word for leaving the decision to the controller.
const autoCheck = "auto"

// Set makes a DefaultCheck a flag.
func (c *DefaultCheck) Set(value string) error {
	switch check := DefaultCheck(value); check {
	case autoCheck:
		*c = UndecidedCheck
	case KubeProxyCheck, NodePortCheck:
		*c = check
	default:
		return errors.New("use auto, kube-proxy or node-port")
	}
	return nil
}

func (c *DefaultCheck) String() string {
	if *c == UndecidedCheck {
		return autoCheck
	}
	return string(*c)
}

// Type names the values in the help.
func (*DefaultCheck) Type() string { return "auto|kube-proxy|node-port" }

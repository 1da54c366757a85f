package controller

import "time"

// The fixed periods of the loops. Those that follow from --drift-period are in inventory.Timing.
const (
	// passTimeout is the deadline of one pass of any loop. A pass that runs out of time is tried again.
	passTimeout = 5 * time.Minute
	// stuckAfter is the age of a pass at which /healthz fails.
	stuckAfter = 2 * passTimeout

	// FrameworkTimeout bounds a call from the framework, which sets no deadline and tries again by itself.
	FrameworkTimeout = 30 * time.Second
	// Unrefreshed is how long the cloud may be unreadable before conditions stop saying what they last knew.
	Unrefreshed = 2 * time.Minute

	// DetailInterval keeps the reads that cost a call per LBU to 23 a minute, however many LBUs there are.
	DetailInterval = 2650 * time.Millisecond
	// HealthDue is the age at which an LBU's health is read again.
	// With 20 LBUs, it is then never older than HealthStale.
	HealthDue   = 45 * time.Second
	HealthStale = 60 * time.Second
	// SettingsInterval is the time between reads of an LBU's settings.
	// It grows to HealthStale while health is due.
	SettingsInterval = 15 * time.Second
	// RelinkCoolDown is the wait before a backend that stayed down after being linked again gets another try.
	RelinkCoolDown = 5 * time.Minute

	// ProbeTimeout is the time that an API server has to answer.
	ProbeTimeout = 2 * time.Second
	// UnlinkPatience is how long the unlink of a leaving control plane waits for draining, and for an active LBU.
	UnlinkPatience = 20 * time.Second
	// BriefReadWait is how long the kube-api loop waits for reads that it can do without.
	// The reads go on, and a later pass uses them.
	BriefReadWait = 2 * time.Second
	// LongReadWait is how long a loop waits for reads that it needs. A read of VMs can take two calls, and can wait
	// for another such read. So this allows for four calls that each take as long as they may.
	LongReadWait = 90 * time.Second

	// ContactInterval is the longest that a replica goes without an answer from the cloud before it asks for one.
	ContactInterval = 45 * time.Second
	// ContactPatience is how long a replica that cannot reach the cloud stays ready and keeps the lead.
	ContactPatience = 2 * time.Minute
	// PreflightTimeout is how long --preflight waits for an answer.
	PreflightTimeout = 45 * time.Second
	// VacancyInterval is how often a replica that has never reached the cloud looks whether another leads.
	VacancyInterval = 5 * time.Second
	// LeavingGrace is how long a leader stays once its Node is leaving. It unlinks that Node meanwhile, which its
	// successor could do only after reading the whole cloud.
	LeavingGrace = 4 * time.Second
	// ReminderInterval is how often a replica repeats the event that says why it is not ready.
	ReminderInterval = 5 * time.Minute
	// EventLifetime is how long the API server keeps an event by default.
	EventLifetime = time.Hour
	// ShutdownTimeout bounds the writes that a leader finishes on SIGTERM. It leaves time to release the Lease
	// within a pod's default grace period of 30 s.
	ShutdownTimeout = 22 * time.Second
)

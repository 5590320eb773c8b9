mod crashes;
mod journals;
mod night;
mod outages;
mod peers;
mod rollouts;
mod schedules;
mod unattended;

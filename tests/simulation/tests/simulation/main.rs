mod crashes;
mod journals;
mod night;
mod outages;
mod schedules;
mod unattended;
